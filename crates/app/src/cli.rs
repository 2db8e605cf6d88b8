//! The command line.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, Parser, Subcommand, ValueEnum};
use prism_domain::{BlockNumber, Name, internal::Shard};
use prism_infra_rpc::Check;

use crate::config::{FileLength, IndexEntry, Number, StartRule, WrittenAddress};

/// Follows EVM chains into PostgreSQL, and corrects every reorg.
#[derive(Parser)]
#[command(name = "prism", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How log lines are written to standard error
    #[arg(long, global = true, value_enum, default_value_t, env = "PRISM_LOG_FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Migrate, then index; with an end block on every network, exit when done
    Run(RunArgs),
    /// Run the real pipeline on a simulated chain that reorgs
    Demo(DemoArgs),
    /// Write a commented config to start from
    Init {
        /// The file to write
        #[arg(long, short, value_name = "FILE", default_value = "prism.yaml")]
        config: PathBuf,
    },
    /// Try the config, the database and every endpoint, and change nothing
    Check(Project),
    /// Show each network's position, lag, finality, last reorg and halt
    Status(StatusArgs),
    /// Compare the stored rows with the chain, or check an export's files; exit 1 if they differ
    Verify(VerifyArgs),
    /// Write final blocks to Parquet files, with no database
    Export(ExportArgs),
    /// Delete a network's oldest blocks
    Prune(PruneArgs),
    /// Delete everything above a block, as a reorg would
    Rollback(RollbackArgs),
    /// Send a stream's blocks again, or the past events of some addresses
    Replay(ReplayArgs),
    /// Set aside the message at which a stream is stuck, so that it goes on
    Skip(SkipArgs),
    /// Send skipped messages again
    Resend(ResendArgs),
    /// Empty one contract's tables, to index it again as the config now defines it
    Reindex(ReindexArgs),
    /// Take entries out of a network's `index`, and delete their rows
    Drop(DropArgs),
    /// Apply the database migrations and exit
    Migrate(Project),
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Where the config and the data are.
#[derive(Args, Clone, Default)]
pub(crate) struct Project {
    /// The config file [default: prism.yaml]
    #[arg(long, short, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The database [default: the config's, DATABASE_URL, or a private PostgreSQL]
    // URLs stay text here, because clap would repeat a rejected one, secrets and all.
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub project: Project,
    /// Index this endpoint with no config file; repeat it for failover
    #[arg(long, value_name = "URL", conflicts_with = "config")]
    pub rpc: Vec<String>,
    /// The first block; an earlier one than before fills in history [default: latest]
    #[arg(long, value_name = "N", requires = "rpc")]
    pub from: Option<StartRule>,
    /// The last block [default: follow the head]
    #[arg(long, value_name = "N", requires = "rpc")]
    pub to: Option<Number<BlockNumber>>,
    /// Turn off these integrity checks, as `skip_checks` does in a config
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "rpc")]
    pub skip_checks: Vec<Check>,
}

#[derive(Args)]
pub(crate) struct DemoArgs {
    /// End at this block, and check the tables against the chain
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    pub blocks: Option<u64>,
    /// Use a new schema in this database [default: a temporary PostgreSQL]
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
}

#[derive(Args)]
pub(crate) struct StatusArgs {
    #[command(flatten)]
    pub project: Project,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    pub project: Project,
    /// Compare with this endpoint, with no config file
    #[arg(long, value_name = "URL", conflicts_with_all = ["config", "network"])]
    pub rpc: Vec<String>,
    /// Only this network [default: all]
    #[arg(long, value_name = "NAME")]
    pub network: Option<Name>,
    /// The first block [default: the first stored]
    #[arg(long, value_name = "N")]
    pub from: Option<Number<BlockNumber>>,
    /// The last block [default: the last stored]
    #[arg(long, value_name = "N")]
    pub to: Option<Number<BlockNumber>>,
    /// Check this export's files, and not the tables
    #[arg(long, value_name = "NAME", conflicts_with_all = ["rpc", "recount_accounts"])]
    pub export: Option<Name>,
    /// First rebuild `accounts` from `transactions`
    #[arg(long)]
    pub recount_accounts: bool,
    /// Turn off these integrity checks, as `skip_checks` does in a config
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "rpc")]
    pub skip_checks: Vec<Check>,
}

#[derive(Args)]
pub(crate) struct ExportArgs {
    /// The endpoint; repeat it for failover [default: the config's]
    #[arg(long, value_name = "URL")]
    pub rpc: Vec<String>,
    /// The first block
    #[arg(long, value_name = "N")]
    pub from: Number<BlockNumber>,
    /// The last block [default: the last final one]
    #[arg(long, value_name = "N")]
    pub to: Option<Number<BlockNumber>>,
    /// A folder, or s3://bucket/prefix
    #[arg(long, value_name = "URL")]
    pub out: String,
    /// The length of each file [default: that of the config's export to there, or 1000]
    #[arg(long, value_name = "N")]
    pub blocks_per_file: Option<FileLength>,
    /// Write only every Nth range of blocks; I counts from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    pub shard: Shard,
    /// The tables, as in a network's `index` [default: the config's, or the usual ones]
    #[arg(long, value_name = "ENTRIES", value_delimiter = ',')]
    pub index: Vec<IndexEntry>,
    /// The config file, for its contracts and settings [default: prism.yaml, if it is there]
    #[arg(long, short, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The config's network, if it has several
    #[arg(long, value_name = "NAME")]
    pub network: Option<Name>,
    /// Turn off these integrity checks, as `skip_checks` does in a config
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub skip_checks: Vec<Check>,
}

#[derive(Args)]
pub(crate) struct PruneArgs {
    #[command(flatten)]
    pub project: Project,
    /// The network
    #[arg(long, value_name = "NAME")]
    pub network: Name,
    /// The first block to keep
    #[arg(long, value_name = "N")]
    pub before: Number<BlockNumber>,
    /// Don't ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub(crate) struct RollbackArgs {
    #[command(flatten)]
    pub project: Project,
    /// The network
    #[arg(long, value_name = "NAME")]
    pub network: Name,
    /// The last block to keep
    #[arg(long, value_name = "N")]
    pub to: Number<BlockNumber>,
    /// Don't ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

/// Which of a stream's cursors are meant.
#[derive(Args)]
pub(crate) struct StreamChoice {
    /// The stream
    #[arg(long, value_name = "NAME")]
    pub stream: Name,
    /// The network, if the stream has several
    #[arg(long, value_name = "NAME")]
    pub network: Option<Name>,
}

#[derive(Args)]
pub(crate) struct ReplayArgs {
    #[command(flatten)]
    pub project: Project,
    #[command(flatten)]
    pub choice: StreamChoice,
    /// The first block to send [default with --address: the stream's first]
    #[arg(long, value_name = "N", required_unless_present = "address")]
    pub from: Option<Number<BlockNumber>>,
    /// Send only the past events of these addresses, and leave the cursor where it is
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    pub address: Vec<WrittenAddress>,
}

#[derive(Args)]
pub(crate) struct SkipArgs {
    #[command(flatten)]
    pub project: Project,
    #[command(flatten)]
    pub choice: StreamChoice,
    /// Don't ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub(crate) struct ResendArgs {
    #[command(flatten)]
    pub project: Project,
    #[command(flatten)]
    pub choice: StreamChoice,
    /// Only the message with this id [default: all]
    #[arg(long, value_name = "ID")]
    pub id: Option<String>,
}

#[derive(Args)]
pub(crate) struct ReindexArgs {
    #[command(flatten)]
    pub project: Project,
    /// The contract
    #[arg(long, value_name = "NAME")]
    pub contract: Name,
    /// Don't ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub(crate) struct DropArgs {
    #[command(flatten)]
    pub project: Project,
    /// The network
    #[arg(long, value_name = "NAME")]
    pub network: Name,
    /// The entries, such as `logs`
    #[arg(long, value_name = "ENTRIES", value_delimiter = ',', required = true)]
    pub index: Vec<IndexEntry>,
    /// Don't ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

impl Cli {
    /// The process's arguments, or the code to exit with now that help or an error is printed.
    pub(crate) fn read() -> Result<Self, ExitCode> {
        Self::try_parse().map_err(|error| {
            // A URL in the wrong place would be repeated, secrets and all.
            let arguments =
                std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
            let urls: Vec<_> = arguments
                .filter_map(|argument| Some(argument.split_once("://")?.1.to_owned()))
                .filter(|rest| !rest.is_empty())
                .collect();
            let _ = match urls.is_empty() {
                true => error.print(),
                false => write!(
                    io::stderr(),
                    "{}",
                    urls.iter().fold(error.to_string(), |text, url| text.replace(url, "***"))
                ),
            };
            ExitCode::from(error.exit_code() as u8)
        })
    }
}
