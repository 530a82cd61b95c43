//! Python's `path / name` and `text % values`. MiniJinja has no operator overloading, so each of
//! these operations in a template is rewritten as a call.

use minijinja::machinery::{Instruction, Token, get_compiled_template, tokenize};
use minijinja::{Environment, Error, ErrorKind, State, Value, context};

use super::path::PathValue;
use super::{edits, failure};

pub(super) const FUNCTION: &str = "_operate";

pub(super) fn operate(
    state: &mut State<'_, '_>,
    left: &Value,
    operator: &str,
    right: &Value,
) -> Result<Value, Error> {
    if left.is_undefined() || right.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    match (operator, left.as_str()) {
        ("/", _) => divide(left, right),
        (_, Some(text)) => format(state, text, right),
        _ => {
            let remainder = state.env().compile_expression("left % right")?;
            let found = remainder.eval(context! { left => left.clone(), right => right.clone() });
            found.map_err(|error| failure(error.detail().unwrap_or("% failed").into()))
        }
    }
}

fn divide(left: &Value, right: &Value) -> Result<Value, Error> {
    let is_path = |value: &Value| value.downcast_object_ref::<PathValue>().is_some();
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

/// A tuple holds the values, and anything else is the only one.
fn format(state: &mut State<'_, '_>, text: &str, given: &Value) -> Result<Value, Error> {
    let mut values =
        if given.is_tuple() { given.try_iter()?.collect() } else { vec![given.clone()] };
    let (mut text, mut at, mut used) = (text.to_owned(), 0, 0);
    // MiniJinja has no `%r`, and its `%d` takes no float.
    while let Some(start) = text[at..].find('%').map(|offset| at + offset + 1) {
        let rest = text[start..].trim_start_matches(|c| "#0123456789 +-.".contains(c));
        let (conversion, place) = (rest.chars().next(), text.len() - rest.len());
        match (conversion, values.get_mut(used)) {
            (Some('d' | 'i'), Some(value)) if value.is_number() => {
                *value = state.apply_filter("int", std::slice::from_ref(value))?;
            }
            (Some('r'), Some(value)) => {
                let listed = Value::from(vec![value.clone()]).to_string();
                *value = listed[1..listed.len() - 1].into();
                text.replace_range(place..=place, "s");
            }
            _ => {}
        }
        used += usize::from(conversion != Some('%'));
        at = place + conversion.map_or(0, char::len_utf8);
    }
    if values.len() > used && (given.is_tuple() || given.as_object().is_none()) {
        return Err(failure(format!("the format takes {used} of the {} values", values.len())));
    }
    state.apply_filter("format", &[&[text.into()], &values[..]].concat())
}

/// `template` with each `a / b` as `_operate(a ,'/', b)`, and so for `%`. One with a syntax error
/// comes back as it is.
pub(super) fn rewrite(environment: &Environment<'_>, template: &str) -> String {
    // Each operator, with the number of brackets that are open around it, and its new text.
    let mut operators = Vec::new();
    let mut depth = 0;
    let tokens = tokenize(template, false, environment.syntax().clone());
    for (token, span) in tokens.map_while(Result::ok) {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
            Token::Div => operators.push((span.start_offset as usize, depth, ",'/',")),
            Token::Mod => operators.push((span.start_offset as usize, depth, ",'%',")),
            _ => {}
        }
    }
    if operators.is_empty() {
        return template.into();
    }
    // The compiler keeps no span for an expression that crosses a line.
    let one_line = template.replace('\n', " ");
    let Ok(compiled) = environment.template_from_str(&one_line) else { return template.into() };
    let code = &get_compiled_template(&compiled).instructions;
    let operations = (0..).map_while(|index| Some((code.get(index)?, index)));
    let operations = operations.filter(|(it, _)| matches!(it, Instruction::Div | Instruction::Rem));
    let mut found = Vec::new();
    for span in operations.filter_map(|(_, index)| code.get_span(index)) {
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let index = |offset| operators.partition_point(|&(at, ..)| at < offset);
        // They group to the left, so this one's sign is the last of the outermost.
        let inside = operators.get(index(start)..index(end)).unwrap_or_default();
        if let Some(&(at, _, text)) = inside.iter().rev().min_by_key(|&&(_, depth, _)| depth) {
            found.extend([(start, 0, " _operate("), (at, 1, text), (end, 0, ")")]);
        }
    }
    edits::apply(template, found)
}

/// A part of a rewritten template, much as its author wrote it.
pub(super) fn as_written(code: &str) -> String {
    code.replace(" _operate(", "(")
        .replace("_operate(", "(")
        .replace(",'/',", "/")
        .replace(",'%',", "%")
}
