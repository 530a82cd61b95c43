//! What the user sees on stderr meanwhile: bars on a terminal, and otherwise a few lines.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressDrawTarget};
use indicatif::{ProgressFinish, ProgressStyle};
use sedge_runtime::printable;

const STYLE: &str = "{msg:32} [{wide_bar}] {bytes:>11} of {total_bytes:11}";

#[derive(Clone)]
pub struct Progress {
    bars: MultiProgress,
    is_quiet: bool,
}

impl Progress {
    pub fn new(is_quiet: bool) -> Self {
        let target = if is_quiet { ProgressDrawTarget::hidden } else { ProgressDrawTarget::stderr };
        Self { bars: MultiProgress::with_draw_target(target()), is_quiet }
    }

    fn line(&self, text: String) {
        let line = format!("sedge: {}\n", printable(&text));
        let _ = self.bars.suspend(|| io::stderr().write_all(line.as_bytes()));
    }

    pub fn say(&self, text: impl Display) {
        if !self.is_quiet {
            self.line(text.to_string());
        }
    }

    pub fn warn(&self, text: impl Display) {
        self.line(format!("warning: {text}"));
    }

    /// The bar for a step that goes through so many bytes. It goes away when it is dropped.
    pub fn bar(&self, step: String, bytes: u64) -> ProgressBar {
        if self.bars.is_hidden() {
            self.say(format_args!("{step} ({})", HumanBytes(bytes)));
        }
        let style = ProgressStyle::with_template(STYLE).expect("the template is well-formed");
        let bar = ProgressBar::new(bytes).with_style(style.progress_chars("=> "));
        self.bars.add(bar.with_message(step).with_finish(ProgressFinish::AndClear))
    }
}
