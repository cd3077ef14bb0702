//! Compiles an operator's regular expression so that it matches the normalised copy.
//!
//! The copy of `Contraseña` is `contrasena`, so the pattern's own letters are folded in the same way.

use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

use super::fold::fold;

/// A wider range is a whole script or a negation, and folding each member would slow the start.
const WIDEST_FOLDED_RANGE: usize = 128;

pub fn compile(pattern: &str) -> Result<Regex, String> {
    let syntax = fold_syntax(regex_syntax::parse(pattern).map_err(|error| error.to_string())?);
    if syntax.properties().minimum_len() == Some(0) {
        return Err("normalising removes all that the pattern requires. Make it require a visible character".into());
    }
    Regex::builder().build_from_hir(&syntax).map_err(|error| format!("{error}. Make the pattern smaller"))
}

fn fold_line(text: &str) -> String {
    fold(text).replace('\n', " ")
}

fn fold_syntax(syntax: Hir) -> Hir {
    match syntax.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Literal(literal) => Hir::literal(fold_line(&String::from_utf8_lossy(&literal.0)).into_bytes()),
        HirKind::Class(Class::Unicode(class)) => fold_class(class),
        HirKind::Class(Class::Bytes(class)) => class.to_unicode_class().map_or_else(Hir::fail, fold_class),
        HirKind::Capture(capture) => fold_syntax(*capture.sub),
        HirKind::Repetition(repetition) => {
            Hir::repetition(Repetition { sub: Box::new(fold_syntax(*repetition.sub)), ..repetition })
        }
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(fold_syntax).collect()),
        HirKind::Alternation(choices) => Hir::alternation(choices.into_iter().map(fold_syntax).collect()),
    }
}

fn fold_class(mut class: ClassUnicode) -> Hir {
    // A negated class such as `[^a-z]` must not regain its letters through their capitals.
    if class.ranges().last().is_some_and(|range| range.end() == char::MAX) {
        return Hir::class(Class::Unicode(class));
    }
    let (mut letters, mut choices) = (Vec::new(), Vec::new());
    for range in class.iter().filter(|range| range.len() <= WIDEST_FOLDED_RANGE) {
        for member in range.start()..=range.end() {
            let folded = fold_line(member.encode_utf8(&mut [0; 4]));
            match folded.parse() {
                Ok(letter) => letters.push(ClassUnicodeRange::new(letter, letter)),
                Err(_) if matches!(folded.as_str(), "ss" | "ae" | "oe") => {
                    choices.push(Hir::literal(folded.into_bytes()))
                }
                Err(_) => {}
            }
        }
    }
    class.union(&ClassUnicode::new(letters));
    choices.insert(0, Hir::class(Class::Unicode(class)));
    Hir::alternation(choices)
}
