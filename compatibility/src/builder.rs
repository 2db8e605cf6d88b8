//! prism inside a larger program, with an adapter of that program's own behind each port.

use std::{future::pending, path::Path};

use prism_app::{Failure, Prism, SinkContext};
use prism_domain::{Name, ReorgNotice};
use prism_testkit::{SimChain, SimNode, Tables};

use crate::ports::{Inbox, OwnSignals, OwnSource};

#[derive(serde::Deserialize)]
struct Options {
    greeting: String,
}

pub(crate) async fn check() {
    let (node, inbox) = (SimNode::start(SimChain::new(1)).await.unwrap(), Inbox::default());
    let run_to_the_head = async || {
        let config = format!(
            "networks: {{ name: test, start_block: 0, end_block: {} }}\n\
             api: {{ listen: '127.0.0.1:0' }}\n\
             streams: {{ name: mine, type: own, greeting: hello, include: token_transfers }}",
            node.chain().head().number
        );
        std::fs::write("prism.yaml", config).unwrap();
        let sink = inbox.clone();
        let prism = Prism::new()
            .sink("own", move |options: Options, SinkContext { stream, folder, .. }| {
                assert_eq!((&*options.greeting, Name::as_str(stream)), ("hello", "mine"));
                assert!(Path::join(folder, "prism.yaml").exists());
                Ok(sink.clone())
            })
            .chain_source("test", OwnSource::of(&node))
            .signals("test", OwnSignals)
            .on_reorg(inbox.clone())
            .on_reorg(async |_: ReorgNotice| Ok(()));
        tokio::spawn(prism.run("prism.yaml", pending())).await.unwrap().unwrap();
    };
    node.update(|chain| chain.mine(10));
    run_to_the_head().await;
    node.update(|chain| chain.reorg(3, 5));
    run_to_the_head().await;

    let expected = Tables::expected(node.chain().blocks()).only(&["token_transfers"]);
    assert_eq!(inbox.consumer.lock().unwrap().tables().difference_from(&expected), None);
    let notices = inbox.notices.lock().unwrap().clone();
    assert_eq!(notices.iter().map(|notice| notice.reorg.fork_block).collect::<Vec<_>>(), [7]);

    let failure: Failure = Prism::new().run("missing.yaml", async {}).await.unwrap_err();
    assert_eq!(failure.exit_code(), 2u8);
}
