//! Each sink's TLS, as far as the first byte after the handshake.
#![cfg(any(
    feature = "kafka",
    feature = "rabbitmq",
    feature = "redis",
    feature = "sns",
    feature = "webhook"
))]

use super::{HOST, front::Front, impostors, system_authority};
use crate::{
    project::{Project, node},
    support::{TestDatabase, eventually},
};

/// `keys` are the stream's, with `ADDRESS` for its server. `refusals` are what the log has to say
/// of an unknown CA, and of another host's certificate.
async fn trusts_only_the_systems_cas(keys: &str, refusals: [&str; 2]) {
    let (db, node) = (TestDatabase::new().await, node(5).await);
    let mut project = Project::new(&db);
    // The AWS SDK must find neither real credentials nor a metadata service.
    for (name, value) in [
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ] {
        project.environment.push((name.into(), value.into()));
    }
    let authority = system_authority(&mut project);
    let stream_to = |front: &Front| {
        let (rpc, keys) = (node.url(), keys.replace("ADDRESS", &front.address));
        let network = format!("networks: {{ name: test, rpc: '{rpc}', start_block: 0 }}");
        project.write("prism.yaml", format!("{network}\nstreams: {{ {keys}, include: blocks }}"));
        project.start("run")
    };

    let front = Front::start(&authority.certify(HOST), None).await;
    let mut prism = stream_to(&front);
    eventually("the sink trusted the server", async || front.was_trusted()).await;
    prism.stop().await;

    for (identity, refusal) in impostors(&authority).iter().zip(refusals) {
        let front = Front::start(identity, None).await;
        let mut prism = stream_to(&front);
        prism.await_log(refusal).await;
        prism.stop().await;
        assert!(!front.was_trusted());
    }
}

#[cfg(feature = "kafka")]
fn kafka_keys(options: &str) -> String {
    format!(
        "type: kafka, brokers: ['ADDRESS'], options: {{ security.protocol: SSL, \
         broker.address.family: v4, message.timeout.ms: '2000', {options} }}"
    )
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn kafka() {
    trusts_only_the_systems_cas(&kafka_keys(""), ["certificate verify failed"; 2]).await;
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn kafka_with_a_ca_of_its_own_trusts_no_other() {
    let (db, node, own) = (TestDatabase::new().await, node(5).await, super::Authority::new());
    for is_own in [true, false] {
        let mut project = Project::new(&db);
        let system = system_authority(&mut project);
        let front = Front::start(&if is_own { &own } else { &system }.certify(HOST), None).await;
        let keys = kafka_keys("ssl.ca.location: own.pem").replace("ADDRESS", &front.address);
        let network = format!("networks: {{ name: test, rpc: '{}', start_block: 0 }}", node.url());
        project.write("prism.yaml", format!("{network}\nstreams: {{ {keys}, include: blocks }}"));
        project.write("own.pem", own.pem());
        let mut prism = project.start("run");
        let is_refused = || prism.log().contains("certificate verify failed");
        eventually("the handshake ended", async || front.was_trusted() || is_refused()).await;
        assert_eq!(front.was_trusted(), is_own);
        prism.stop().await;
    }
}

#[cfg(feature = "rabbitmq")]
#[tokio::test]
async fn rabbitmq() {
    let keys = "type: rabbitmq, url: 'amqps://ADDRESS'";
    trusts_only_the_systems_cas(keys, [super::UNTRUSTED, super::MISNAMED]).await;
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn redis() {
    let keys = "type: redis, url: 'rediss://ADDRESS'";
    trusts_only_the_systems_cas(keys, [super::UNTRUSTED, super::MISNAMED]).await;
}

#[cfg(feature = "sns")]
#[tokio::test]
async fn sns() {
    let keys = "type: sns, topic_arn: 'arn:aws:sns:us-east-1:1:t', endpoint: 'https://ADDRESS'";
    trusts_only_the_systems_cas(keys, [super::UNTRUSTED, super::MISNAMED]).await;
}

#[cfg(feature = "webhook")]
#[tokio::test]
async fn webhook() {
    let keys = "type: webhook, endpoint: 'https://ADDRESS'";
    trusts_only_the_systems_cas(keys, [super::UNTRUSTED, super::MISNAMED]).await;
}
