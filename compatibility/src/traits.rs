//! The traits that each type implements. Only the compiler reads this.

use std::{
    error::Error,
    fmt::{Debug, Display},
    hash::Hash,
    str::FromStr,
};

use prism_app::{Failure, Prism, SinkContext};
use prism_domain::{ports::*, *};
use prism_infra_rpc::{EndpointConfig, Integrity, RpcConfig, RpcConfigError, RpcSource, WsSignals};
use prism_testkit::{
    BatchRefusal, Consumer, Effect, Fault, SimBlock, SimChain, SimEvent, SimNode, SimSink, SimTx,
    Tables, Traffic,
};
use serde::de::DeserializeOwned;

/// Every type can also be shared between threads.
macro_rules! implement {
    ($([$($bounds:tt)*] for $($type:ty),+;)*) => {$(
        const _: () = {
            const fn implements<T: Send + Sync + Unpin + $($bounds)*>() {}
            $(implements::<$type>();)+
        };
    )*};
}

implement! {
    [Debug + Copy + Eq + Hash + Display] for BlockRef, ChainId, Epoch, ReorgSource;
    [Debug + Clone + Ord + Hash + Display] for ChainId, Epoch, Name;
    [Debug + Copy + Eq] for FinalityTag, Fork, Halt, HaltCause, Integrity, MessageKind, Position,
        RollbackCause, Signal, Traffic;
    [Debug + Clone + Eq + Default] for Block, BlockRows, Epoch, Header, Log, Position, SimTx,
        Tables, Transaction;
    [Debug + Clone + Eq] for EndpointConfig, LogBlock, LogFilter, LogPage, Message, Reorg,
        RpcConfig, Secret, SecretUrl, SimEvent, Verdict;
    [Debug + Copy] for BatchRefusal, SinkContext<'static>;
    [Debug + Clone] for BlockChainWindow, Consumer, LogQuery, ReorgNotice, SimChain;
    [Debug] for SimBlock;
    [Clone] for Effect, Fault, Prism, SignalError, SimSink;
    [Default] for Consumer, Prism;
    [Sized] for ReorgCoordinator, ReorgHandler, SimNode;

    [Error + Clone + Eq] for ChainError, SinkError, SourceError, SourceFault, StoreError;
    [Error] for Failure, InvalidName, InvalidUrl, RpcConfigError, SignalError;
    [From<SourceError> + From<StoreError>] for ChainError;
    [From<SecretUrl>] for EndpointConfig;
    [FromStr<Err = InvalidName>] for Name;
    [FromStr<Err = InvalidUrl> + Display] for SecretUrl;
    [DeserializeOwned] for Integrity, Secret, SecretUrl, prism_infra_csv::CsvOptions,
        prism_infra_kafka::KafkaOptions, prism_infra_rabbitmq::RabbitmqOptions,
        prism_infra_redis::RedisOptions, prism_infra_sns::SnsOptions,
        prism_infra_webhook::WebhookOptions;

    [ParentHashTracker] for BlockChainWindow;
    [ChainSource] for RpcSource;
    [SignalSource] for WsSignals, prism_infra_reth::RethSignals;
    [Sink] for SimSink, prism_infra_csv::CsvSink, prism_infra_kafka::KafkaSink,
        prism_infra_rabbitmq::RabbitmqSink, prism_infra_redis::RedisSink, prism_infra_sns::SnsSink,
        prism_infra_webhook::WebhookSink;
}
