# The replicas share out the networks and streams. All of them serve the API.
replicas: 2

# Build it from the Dockerfile, and push it where your cluster can pull it.
image:
  repository: prism
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# An existing Secret whose keys become environment variables: DATABASE_URL, and whatever the
# config refers to.
secretName: prism

# prism.yaml, as text: `--set-file config=prism.yaml`. As values, Helm would read addresses and
# large numbers as floats. Leave `api.listen` out.
config: |
  api:
    token: ${PRISM_API_TOKEN:-}
  networks:
    - name: ethereum
      rpc: ${RPC_URL}

# Further files beside the config, by name: `--set-file 'files.erc20\.json=erc20.json'`.
files: {}

# With `out`, a job runs `prism export` in this many shards, on the config's network.
export:
  # s3://bucket/prefix. Its keys go in the Secret.
  out: ""
  shards: 4
  from: 0
  # Empty: the last final block.
  to: ""
  blocksPerFile: ""
  network: ""

service:
  type: ClusterIP
  port: 3000

# Enough for one network in a backfill.
resources:
  requests: { cpu: 500m, memory: 256Mi }
  limits: { memory: 1Gi }

serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
