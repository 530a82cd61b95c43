//! Writes `tracing` events to the log, as text or JSON Lines. Each is one line and one host write.

use core::fmt::{self, Write};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32};

use sedge_pal::signal::SigInfo;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, span};

use super::task::Task;
use super::thread::Observers;
use crate::base::abi::signal::Signal;
use crate::base::abi::{Shown, append_json};
use crate::base::config::{LogFormat, LogLevel};
use crate::base::error::{REASON, UNSUPPORTED};
use crate::base::prelude::*;

/// It has no state, since nothing static may point into the heap: the current task has it all.
struct Subscriber<const LEVEL: u8>;

/// Starts logging in a process that has just executed Sedge. A forked child inherits it.
pub(crate) fn install(level: LogLevel) {
    use tracing::subscriber::set_global_default;
    if tracing::dispatcher::has_been_set() {
        return;
    }
    let _ = match level {
        LogLevel::None => set_global_default(Subscriber::<0>),
        LogLevel::Error => set_global_default(Subscriber::<1>),
        LogLevel::Warning => set_global_default(Subscriber::<2>),
        LogLevel::Debug => set_global_default(Subscriber::<3>),
        LogLevel::Trace => set_global_default(Subscriber::<4>),
    };
    tracing::callsite::rebuild_interest_cache();
}

impl<const LEVEL: u8> Subscriber<LEVEL> {
    const FILTER: LevelFilter = {
        use LevelFilter as Filter;
        [Filter::OFF, Filter::ERROR, Filter::WARN, Filter::DEBUG, Filter::TRACE][LEVEL as usize]
    };
}

impl<const LEVEL: u8> tracing::Subscriber for Subscriber<LEVEL> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Self::FILTER
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(Self::FILTER)
    }

    fn event(&self, event: &Event<'_>) {
        pal::thread::with_guest(|task: Option<&Task>| task.map(|task| take(task, event)));
    }

    // The LibOS opens no spans.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Keeps a reason for the trace, and says what is unsupported only once.
fn take(task: &Task, event: &Event<'_>) {
    let noted = || {
        let mut noted = Noted::default();
        event.record(&mut noted);
        noted
    };
    match event.metadata().target() {
        REASON => {
            let Noted { errno, message } = noted();
            task.call().reason.set(Some((errno, message)));
        }
        UNSUPPORTED if !task.log_state().is_new_warning(noted().message) => {}
        _ => write_line(task, event),
    }
}

#[derive(Default)]
struct Noted {
    errno: i32,
    message: String,
}

impl Visit for Noted {
    fn record_debug(&mut self, _: &Field, message: &dyn fmt::Debug) {
        self.message = format!("{message:?}");
    }

    fn record_str(&mut self, _: &Field, _: &str) {}

    fn record_i64(&mut self, _: &Field, errno: i64) {
        self.errno = errno as i32;
    }
}

fn write_line(task: &Task, event: &Event<'_>) {
    let level = match *event.metadata().level() {
        Level::ERROR => "error",
        Level::WARN => "warning",
        Level::TRACE => "trace",
        _ => "debug",
    };
    let (pid, tid, name) = (task.pid(), task.tid(), task.program_name());
    let mut line = Line { text: String::with_capacity(512), format: task.config().log_format };
    let _ = match line.format {
        LogFormat::Text => write!(line.text, "[P{pid}:T{tid}:{name}] {level}: "),
        LogFormat::Json => {
            let now = pal::time::clock::now(libc::CLOCK_REALTIME).unwrap_or_default();
            let (seconds, nanoseconds, name) = (now.seconds, now.nanoseconds, Json(name));
            write!(line.text, r#"{{"time":{seconds}.{nanoseconds:09},"pid":{pid},"tid":{tid},"#)
                .and_then(|()| write!(line.text, r#""exe":{name},"level":"{level}""#))
        }
    };
    event.record(&mut line);
    line.text.push_str(if line.format == LogFormat::Json { "}\n" } else { "\n" });
    // A log that cannot be written must not change what the guest sees.
    static IS_BROKEN: AtomicBool = AtomicBool::new(false);
    if IS_BROKEN.load(Relaxed) {
        return;
    }
    let raised = match task.instance().log.write_all(line.text.as_bytes()) {
        Err(EPIPE) => libc::SIGPIPE,
        Err(EFBIG) => libc::SIGXFSZ,
        _ => return,
    };
    IS_BROKEN.store(true, Relaxed);
    RAISED.store(raised, Relaxed);
}

/// Logs a signal that a thread takes, and what becomes of it.
#[inline]
pub(crate) fn signal(task: &Task, info: &SigInfo, action: &str) {
    if task.is_observed_by(Observers::LOG) && task.config().trace.takes_signal() {
        let (signal, info) = (Signal(info.signal), Shown(info));
        tracing::trace!(event = "signal", %signal, %info, action, "---- signal {signal} {info}: {action}");
    }
}

/// How a process ends.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Exited(u8),
    Killed(Signal),
}

#[inline]
pub(crate) fn exit(task: &Task, ending: Ending) {
    match ending {
        Ending::Exited(status) => {
            tracing::debug!(
                event = "exit",
                status,
                "process {} exited with status {status}",
                task.pid()
            )
        }
        Ending::Killed(signal) => {
            tracing::debug!(event = "exit", %signal, "process {} was killed by {signal}", task.pid())
        }
    }
}

/// The signal that the host is sending for a failed write to the log, or 0.
static RAISED: AtomicI32 = AtomicI32::new(0);

/// Whether a signal from the host is the log's doing, and so not for the guest. It says so once.
pub(super) fn has_raised(signal: i32) -> bool {
    // Even a failed exchange would be a write, and a page fault after each fork.
    RAISED.load(Relaxed) == signal && RAISED.compare_exchange(signal, 0, Relaxed, Relaxed).is_ok()
}

/// Text shows an event's message. JSON shows every field. One that is given with `%` is in the
/// trace's notation, and is decoded. If its name begins with `json_`, it is JSON already, and loses
/// that prefix.
struct Line {
    text: String,
    format: LogFormat,
}

impl Line {
    /// A message comes in many short pieces, so it is checked once, when it is whole.
    fn message(&mut self, message: fmt::Arguments<'_>) {
        let start = self.text.len();
        let _ = self.text.write_fmt(message);
        if has_control(&self.text.as_bytes()[start..]) {
            let raw = self.text.split_off(start);
            let _ = Escaping { to: &mut self.text, quotes: false }.write_str(&raw);
        }
    }

    fn json_field(&mut self, name: &str, value: impl fmt::Display) {
        if self.format == LogFormat::Json {
            let _ = write!(self.text, r#","{name}":{value}"#);
        }
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let value = format_args!("{value:?}");
        match (self.format, field.name()) {
            (LogFormat::Text, "message") => self.message(value),
            (LogFormat::Text, _) => {}
            (_, "message") => self.json_field("message", Json(value)),
            (_, name) if let Some(name) = name.strip_prefix("json_") => {
                self.json_field(name, value)
            }
            (_, name) => {
                self.json_field(name, "");
                append_json(&mut self.text, &format!("{value}"));
            }
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.json_field(field.name(), Json(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.json_field(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.json_field(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.json_field(field.name(), value);
    }
}

/// Shows a value as a JSON string.
struct Json<T>(T);

impl<T: fmt::Display> fmt::Display for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        write!(Escaping { to: f, quotes: true }, "{}", self.0)?;
        f.write_char('"')
    }
}

/// Whether any byte is below a space. It looks at eight at a time.
fn has_control(bytes: &[u8]) -> bool {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks();
    let holds_one = |word: u64| word.wrapping_sub(EACH * u64::from(b' ')) & !word & EACH << 7 != 0;
    words.iter().any(|&word| holds_one(u64::from_ne_bytes(word)))
        || rest.iter().any(|&byte| byte < b' ')
}

/// Escapes control characters, and perhaps quotes and backslashes, as JSON does.
struct Escaping<'a> {
    to: &'a mut dyn Write,
    quotes: bool,
}

impl Write for Escaping<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        let is_special = |byte: u8| byte < b' ' || self.quotes && matches!(byte, b'"' | b'\\');
        while let Some(at) = text.bytes().position(is_special) {
            self.to.write_str(&text[..at])?;
            match text.as_bytes()[at] {
                byte @ (b'"' | b'\\') => write!(self.to, "\\{}", byte as char)?,
                byte => write!(self.to, "\\u{byte:04x}")?,
            }
            text = &text[at + 1..];
        }
        self.to.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_cannot_end_its_line() {
        let mut line = Line { text: String::from("error: "), format: LogFormat::Text };
        let name = String::from("a\n\"é\"");
        line.message(format_args!("{name} is\tmissing"));
        assert_eq!(line.text, r#"error: a\u000a"é" is\u0009missing"#);
    }

    #[test]
    fn a_control_byte_is_found_at_any_place() {
        for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..11).map(move |at| (byte, at))) {
            for filler in [b' ', 0xff] {
                let mut bytes = [filler; 11];
                bytes[at] = byte;
                assert_eq!(has_control(&bytes), byte < b' ');
            }
        }
    }
}
