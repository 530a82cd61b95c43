//! Changes to a template's text, by which it gets what MiniJinja has no hook for. No line moves.

/// The offset, how many bytes to drop there, and what to put in.
pub(super) type Edit = (usize, usize, &'static str);

/// A template that the edits do not fit comes back as it is.
pub(super) fn apply(template: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_unstable();
    let (mut rewritten, mut done) = (String::new(), 0);
    for (offset, dropped, inserted) in edits {
        let Some(kept) = template.get(done..offset) else { return template.into() };
        rewritten.extend([kept, inserted]);
        done = offset + dropped;
    }
    rewritten + &template[done..]
}
