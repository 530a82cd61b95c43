//! Jinja templates, with Gramine's variables and functions.

mod edits;
mod gramine;
mod host;
mod jinja2;
mod mutable;
mod operators;
mod path;
mod python;

use std::collections::BTreeMap;

use memmap2::MmapMut;
use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, OutputSpan, OutputSpanKind, UndefinedBehavior, Value,
};

use crate::diagnostic::nearest;
use crate::{Diagnostic, MAX_SOURCE_BYTES, Manifest, Parsed, Source, Variable};

const MAX_TEMPLATE_BYTES: usize = 1 << 20;

/// Jinja charges a step for each instruction, and more for those that make large values.
const MAX_STEPS: u64 = 1_000_000;

/// How deep macros and loops may nest while they run.
const MAX_DEPTH: usize = 100;

/// The longest tag, apart from strings and commas. A chain such as `a + b + c` costs Jinja stack
/// by its length, and time by the square of that.
const MAX_TAG_TOKENS: usize = 1000;

/// Each step can nest a value one level deeper, and Jinja recurses through values. Only the pages
/// that are used cost memory. A thread would leave traces in the process that runs the guest.
const STACK_BYTES_PER_STEP: u64 = 512;

/// The steps whose stack still has room for the longest chain.
const FEWEST_STEPS: u64 = MAX_STEPS / 16;

/// A template variable from the command line. One without a value is true.
pub type Define = Variable;

impl Manifest {
    /// Parses a manifest or a template.
    ///
    /// It is a template if its name says so, if there are `defines`, or if it has Jinja's tags
    /// and makes no sense as it stands. So braces in a plain manifest's arguments stay text.
    pub fn load(source: &Source, defines: &[Define]) -> Parsed {
        let named = [".template", ".j2", ".jinja"].iter().any(|end| source.name().ends_with(end));
        if !named && defines.is_empty() {
            let plain = Self::parse(source);
            let has_tags = ["{{", "{%", "{#"].iter().any(|tag| source.text().contains(tag));
            if !has_tags || !needs_rendering(&plain) {
                return plain;
            }
        }
        match source.render(defines) {
            Ok(rendered) => Self::parse(&rendered),
            Err(diagnostics) => Parsed { draft: None, diagnostics },
        }
    }
}

fn needs_rendering(plain: &Parsed) -> bool {
    let Some(manifest) = &plain.draft else { return true };
    let sources = manifest.fs.all_mounts().filter_map(|mount| mount.source());
    let mut paths = sources.chain([&*manifest.entrypoint.value]);
    paths.any(|path| path.to_string_lossy().contains("{{") && !path.exists())
        || plain.diagnostics.iter().any(|found| found.message.contains("{{"))
}

impl Source {
    /// Renders this text as a template. Messages about the result name the template's lines.
    pub fn render(&self, defines: &[Define]) -> Result<Self, Vec<Diagnostic>> {
        // Where address space is short, as under `ulimit -v`, a template gets fewer steps. As much
        // as the stack takes is left for the heap.
        let stack = |steps| (steps * STACK_BYTES_PER_STEP) as usize;
        let has_room = |&steps: &u64| MmapMut::map_anon(2 * stack(steps)).is_ok();
        let halves = std::iter::successors(Some(MAX_STEPS), |steps| Some(steps / 2));
        let Some(steps) = halves.take_while(|&steps| steps >= FEWEST_STEPS).find(has_room) else {
            let message =
                format!("a template needs {} MB free", 2 * stack(FEWEST_STEPS) / 1_000_000);
            let fix = "raise ulimit -v and -d, or render it elsewhere with `sedge render`";
            return Err(vec![Diagnostic::error(&self.locate(0), "", message, fix)]);
        };
        stacker::grow(stack(steps), || self.render_on_this_stack(defines, steps))
    }

    fn render_on_this_stack(
        &self,
        defines: &[Define],
        steps: u64,
    ) -> Result<Self, Vec<Diagnostic>> {
        let too_large = |what: &str, limit: usize| {
            let message = format!("{what} is over the limit of {} MiB", limit >> 20);
            vec![Diagnostic::error(&self.locate(0), "", message, "shorten the template")]
        };
        if self.text().len() > MAX_TEMPLATE_BYTES {
            return Err(too_large("the template", MAX_TEMPLATE_BYTES));
        }
        let mut variables: BTreeMap<String, Value> = defines
            .iter()
            .map(|d| (d.name.clone(), d.value.as_deref().map_or(true.into(), Value::from)))
            .collect();
        let environment = environment(steps);
        if let Some(line) = overlong_tag(&environment, self.text()) {
            let message = format!("this tag is over the limit of {MAX_TAG_TOKENS} tokens");
            return Err(vec![Diagnostic::error(&self.locate(line), "", message, "split it")]);
        }
        let template =
            mutable::rewrite(&environment, &operators::rewrite(&environment, self.text()));
        let mut errors = Vec::new();
        // Each pass stops at one undefined name, which the next pass takes as empty.
        let (text, spans) = loop {
            let compiled = environment.template_from_str(&template);
            let context = Value::from(variables.clone());
            let error = match compiled.and_then(|compiled| compiled.render_with_spans(context)) {
                Ok(rendered) if errors.is_empty() => break rendered,
                Ok(_) => return Err(errors),
                Err(error) => error,
            };
            let location = self.locate(error.line().unwrap_or(0));
            let Some(name) = undefined_name(&error, &template, &environment, &variables) else {
                if errors.is_empty() {
                    let (message, fix) = describe(&error, &template, steps);
                    errors.push(Diagnostic::error(&location, "", message, fix));
                }
                return Err(errors);
            };
            let given = defines.iter().map(|define| define.name.as_str());
            let fix = match nearest(&name, given.chain(["gramine", "python", "env"])) {
                Some(meant) => format!("did you mean {meant}? If not, pass -D {name}=VALUE"),
                None => format!("pass -D {name}=VALUE"),
            };
            let message = format!("the template variable {name} is undefined");
            errors.push(Diagnostic::error(&location, "", message, fix));
            if errors.len() == 20 {
                return Err(errors);
            }
            variables.insert(name, "".into());
        };
        if text.len() > MAX_SOURCE_BYTES {
            return Err(too_large("the rendered manifest", MAX_SOURCE_BYTES));
        }
        let origins = origins(&template, &text, &spans);
        Ok(self.rendered(text, origins))
    }
}

fn environment(steps: u64) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(true);
    environment.set_fuel(Some(steps));
    environment.set_recursion_limit(MAX_DEPTH);
    jinja2::add_to(&mut environment);
    // Jinja2 has no such function, and a forgotten `-D debug` must not count as true.
    environment.remove_global("debug");
    environment.add_function(operators::FUNCTION, operators::operate);
    environment.add_function(mutable::FUNCTION, mutable::convert);
    environment.add_function("ldd", gramine::ldd);
    environment.add_global("gramine", Value::from_object(gramine::Gramine));
    environment.add_global("python", Value::from_object(python::Python::default()));
    let host = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    environment.add_global("env", Value::from_pairs(host));
    environment
}

/// The line on which a tag grows too long.
fn overlong_tag(environment: &Environment<'_>, template: &str) -> Option<usize> {
    let mut length = 0;
    let mut tokens = tokenize(template, false, environment.syntax().clone()).map_while(Result::ok);
    tokens.find_map(|(token, span)| {
        match token {
            Token::VariableStart | Token::BlockStart => length = 0,
            Token::Str(_) | Token::String(_) | Token::Comma => {}
            _ => length += 1,
        }
        (length > MAX_TAG_TOKENS).then_some(span.start_line.into())
    })
}

/// The variable whose absence caused `error`, if that is the cause.
fn undefined_name(
    error: &Error,
    template: &str,
    environment: &Environment<'_>,
    variables: &BTreeMap<String, Value>,
) -> Option<String> {
    if error.kind() != ErrorKind::UndefinedError {
        return None;
    }
    let free = environment.template_from_str(template).ok()?.undeclared_variables(false);
    let is_missing = |name: &&str| {
        free.contains(*name)
            && !variables.contains_key(*name)
            && environment.globals().all(|(global, _)| global != *name)
    };
    let line = || template.lines().nth(error.line()?.checked_sub(1)?);
    // A filter's error points at the filter, and not at what it was given.
    let before = error.range().and_then(|range| template.get(..range.start));
    let is_filter = before.is_some_and(|before| before.trim_end().ends_with('|'));
    let code = error.range().and_then(|range| template.get(range)).filter(|_| !is_filter);
    let text = code.or_else(line)?;
    text.split(|c: char| !c.is_alphanumeric() && c != '_').find(is_missing).map(String::from)
}

fn describe(error: &Error, template: &str, steps: u64) -> (String, String) {
    let code = error.range().and_then(|range| template.get(range)).unwrap_or("").trim();
    let code = mutable::as_written(&operators::as_written(code));
    let detail = error.detail().map_or_else(|| error.kind().to_string(), String::from);
    match error.kind() {
        ErrorKind::OutOfFuel => (
            format!("the template takes more than the limit of {steps} steps"),
            match steps {
                MAX_STEPS => "shorten its loops".into(),
                _ => "shorten its loops, or raise ulimit -v and -d: more steps need more memory"
                    .into(),
            },
        ),
        ErrorKind::UndefinedError => (
            format!("the template uses an undefined value: {code}"),
            "set or correct it, or give a default, as in env.get('NAME', 'default')".into(),
        ),
        ErrorKind::SyntaxError => (
            format!("not a valid template: {detail}"),
            "correct the tag; text meant literally goes in {% raw %}...{% endraw %}".into(),
        ),
        _ => (format!("the template failed: {detail}"), format!("check the expression {code}")),
    }
}

/// For each line of `output`, the line of `template` that wrote its first visible character.
fn origins(template: &str, output: &str, spans: &[OutputSpan]) -> Vec<u32> {
    let line_ends: Vec<_> = template.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut start = 0;
    let origin = |line: &str| {
        let offset = start + line.len() - line.trim_start().len();
        start += line.len() + 1;
        let index = spans.partition_point(|span| span.output_range().end <= offset);
        let in_template = spans.get(index).map_or(template.len(), |span| match span.kind() {
            OutputSpanKind::Raw => {
                span.source_range().start + offset.saturating_sub(span.output_range().start)
            }
            _ => span.source_range().start,
        });
        1 + line_ends.partition_point(|&end| end < in_template) as u32
    };
    output.split('\n').map(origin).collect()
}

fn failure(detail: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, detail)
}
