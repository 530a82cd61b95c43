//! Python's `path / name`. MiniJinja has no operator overloading, so each division in a template
//! is rewritten as a call. No line moves.

use minijinja::machinery::{Instruction, Token, get_compiled_template, tokenize};
use minijinja::{Environment, Error, Value};

use super::failure;
use super::path::PathValue;

pub(super) const FUNCTION: &str = "_slash";

pub(super) fn divide(left: &Value, right: &Value) -> Result<Value, Error> {
    let is_path = |value: &Value| value.downcast_object_ref::<PathValue>().is_some();
    if left.is_undefined() || right.is_undefined() {
        return Err(minijinja::ErrorKind::UndefinedError.into());
    }
    if is_path(left) || is_path(right) {
        return Ok(PathValue::value(
            std::path::Path::new(&left.to_string()).join(right.to_string()),
        ));
    }
    match (f64::try_from(left.clone()), f64::try_from(right.clone())) {
        (Ok(_), Ok(0.0)) => Err(failure("division by zero".into())),
        (Ok(left), Ok(right)) => Ok((left / right).into()),
        _ => Err(failure(format!("cannot divide a {} by a {}", left.kind(), right.kind()))),
    }
}

/// `template` with each `a / b` as `_slash(a , b)`. One with a syntax error comes back as it is.
pub(super) fn rewrite(environment: &Environment<'_>, template: &str) -> String {
    // Each slash, with the number of brackets that are open around it.
    let mut slashes = Vec::new();
    let mut depth = 0;
    let tokens = tokenize(template, false, environment.syntax().clone());
    for (token, span) in tokens.map_while(Result::ok) {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
            Token::Div => slashes.push((span.start_offset as usize, depth)),
            _ => {}
        }
    }
    if slashes.is_empty() {
        return template.into();
    }
    // The compiler keeps no span for an expression that crosses a line.
    let one_line = template.replace('\n', " ");
    let Ok(compiled) = environment.template_from_str(&one_line) else { return template.into() };
    let code = &get_compiled_template(&compiled).instructions;
    let divisions = (0..).map_while(|index| Some((code.get(index)?, index)));
    let divisions = divisions.filter(|(instruction, _)| matches!(instruction, Instruction::Div));
    let open = format!("{FUNCTION}(");
    // The offset, how many bytes to drop there, and what to put in.
    let mut edits = Vec::new();
    for span in divisions.filter_map(|(_, index)| code.get_span(index)) {
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let index = |offset| slashes.partition_point(|&(at, _)| at < offset);
        // Division groups to the left, so this one's slash is the last of the outermost.
        let inside = slashes.get(index(start)..index(end)).unwrap_or_default();
        if let Some(&(slash, _)) = inside.iter().rev().min_by_key(|&&(_, depth)| depth) {
            edits.extend([(start, 0, open.as_str()), (slash, 1, ","), (end, 0, ")")]);
        }
    }
    edits.sort_unstable();
    let (mut rewritten, mut done) = (String::new(), 0);
    for (offset, dropped, inserted) in edits {
        let Some(kept) = template.get(done..offset) else { return template.into() };
        rewritten.extend([kept, inserted]);
        done = offset + dropped;
    }
    rewritten + &template[done..]
}
