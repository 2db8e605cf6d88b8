# RPC_URL and POSTGRES_PASSWORD come from the environment, or from .env beside this file.
name: prism

services:
  prism:
    build: ../..
    environment:
      RPC_URL: ${RPC_URL:?set RPC_URL to a JSON-RPC endpoint}
      DATABASE_URL: postgres://prism@postgres/prism
      # Outside the URL, a password needs no escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - ./prism.yaml:/etc/prism/prism.yaml:ro
    ports:
      - 127.0.0.1:3000:3000
    read_only: true
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    command: [postgres, -c, shared_buffers=1GB, -c, max_wal_size=8GB, -c, max_locks_per_transaction=256]
    environment:
      POSTGRES_USER: prism
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - data:/var/lib/postgresql/data
    shm_size: 1gb
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prism]
      interval: 2s
      retries: 30

volumes:
  data:
