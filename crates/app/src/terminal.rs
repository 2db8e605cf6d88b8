//! Log lines, progress bars and printed results.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::cli::{Cli, Command, LogFormat};

/// The target of log lines that a progress bar makes redundant.
pub(crate) const PROGRESS: &str = "prism::progress";

#[derive(Clone)]
pub(crate) struct Terminal {
    bars: MultiProgress,
    log_format: LogFormat,
}

impl Terminal {
    /// Sets up logging, unless the program around prism already has.
    pub(crate) fn install(cli: &Cli) -> Self {
        let interactive = io::stderr().is_terminal() && cli.log_format == LogFormat::Text;
        let target =
            if interactive { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let terminal =
            Self { bars: MultiProgress::with_draw_target(target), log_format: cli.log_format };

        let chosen = std::env::var("RUST_LOG")
            .ok()
            .filter(|text| !text.is_empty())
            .and_then(|text| text.parse().ok());
        let levels = chosen.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO));
        let progress_lines = terminal.bars.is_hidden() || matches!(cli.command, Command::Demo(_));
        // Libraries log URLs and headers as they please, so none of their lines get out.
        let ours = filter_fn(move |event| {
            event.target().starts_with("prism") && (progress_lines || event.target() != PROGRESS)
        });
        let bars = terminal.bars.clone();
        let lines = fmt::layer().with_target(false).with_writer(move || AboveBars(bars.clone()));
        let lines = match cli.log_format {
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
            LogFormat::Text => {
                lines.with_ansi(interactive && std::env::var_os("NO_COLOR").is_none()).boxed()
            }
        };
        let _ = tracing_subscriber::registry()
            .with(lines.with_filter(ours).with_filter(levels))
            .try_init();
        terminal
    }

    /// A bar that counts blocks. It is hidden off a terminal.
    pub(crate) fn bar(&self, label: impl Display) -> ProgressBar {
        let style = ProgressStyle::with_template("{prefix:.bold} [{bar:24.cyan/blue}] {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        self.bars.add(ProgressBar::new(1).with_style(style).with_prefix(label.to_string()))
    }

    /// Prints a line of a command's result. A reader that has gone away is no failure.
    pub(crate) fn say(&self, line: impl Display) {
        let _ = self.bars.suspend(|| writeln!(io::stdout(), "{line}"));
    }

    pub(crate) fn complain(&self, error: &impl Display) {
        match self.log_format {
            LogFormat::Json => tracing::error!("{error}"),
            LogFormat::Text => drop(self.bars.suspend(|| writeln!(io::stderr(), "error: {error}"))),
        }
    }
}

impl Default for Terminal {
    /// Draws no bars.
    fn default() -> Self {
        Self {
            bars: MultiProgress::with_draw_target(ProgressDrawTarget::hidden()),
            log_format: LogFormat::Text,
        }
    }
}

struct AboveBars(MultiProgress);

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // Losing the log must not stop the service.
        let _ = self.0.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
