//! Runs every kind of rule over one text.

use super::named::Named;
use super::pattern::{Run, Scratch};
use super::prefixes::{Found, Prefixes};
use super::spans::{Settled, Span, Spans};
use super::{Mask, Redactor, Window};
use crate::config::redaction::InLinks;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// One of the operator's rules, by its place among them.
    Own(usize),
    /// A built-in form, likewise.
    Form(usize),
}

#[derive(Clone, Default)]
pub struct Search {
    /// For each list of secrets, the position from which more text is needed.
    literals_settled: [usize; 2],
    /// The runs that the end of a chunk interrupted, with their rules.
    runs: Vec<(Source, usize, Run)>,
    named: Named,
    pub spans: Spans,
    /// The rules need no text before this position, except to look behind it.
    pub needed_from: usize,
}

impl Search {
    /// Reads the window from `from`, where the previous call stopped.
    pub fn read(&mut self, redactor: &Redactor, window: Window, from: usize) {
        for (literals, settled) in redactor.rules.literals.iter().zip(&mut self.literals_settled) {
            *settled = literals.find(window, *settled, |span| self.spans.add(redactor, span));
        }
        self.read_patterns(redactor, window, from);
        self.spans.read_links(window, from);
        if window.is_last {
            self.spans.decide_all(redactor, window.end());
        } else {
            let settled = self.settled(redactor, window);
            self.spans.decide(redactor, settled, window.end());
            self.needed_from = settled.all_rules.min(self.named.needed_from());
        }
    }

    /// A copy that can be told that the text ends here. It has only the last mask, which that may lengthen.
    pub fn clone_for_ending(&mut self) -> Self {
        let masks = std::mem::take(&mut self.spans.masks);
        let mut copy = self.clone();
        copy.spans.masks.extend(masks.last().cloned());
        self.spans.masks = masks;
        copy
    }

    pub fn into_masks(self) -> Vec<Mask> {
        self.spans.masks
    }

    /// Takes the unfinished matches that are likely to be secrets for whole ones.
    pub fn add_likely_spans(&mut self, redactor: &Redactor, window: Window) {
        self.named.forget_jwts(window);
        let runs = self.runs.iter().filter_map(|(source, rule, run)| {
            let Source::Form(form) = *source else { return None };
            let start = Prefixes::get().form(form).likely_start(window, run)?;
            Some(Span { start, rule: *rule, end: window.end(), in_links: Prefixes::get().form(form).in_links() })
        });
        let named = redactor.rules.named.zip(self.named.likely_start(window));
        let spans = runs.chain(named.map(|(rule, start)| named_span(rule, start, window.end())));
        spans.for_each(|span| self.spans.add(redactor, span));
    }

    /// The tail that begins with the first two bytes of a listed secret, if there is one.
    pub fn literal_tail(&self, redactor: &Redactor, window: Window) -> Option<Span> {
        let lists = redactor.rules.literals.iter().zip(self.literals_settled);
        let tails = lists.filter(|(literals, start)| redactor.is_on[literals.rule()] && start + 2 <= window.end());
        tails.map(|(literals, start)| literals.span(start, window.end())).min()
    }

    pub fn held_bytes(&self) -> usize {
        let runs = self.runs.iter().map(|(.., run)| run.held_bytes()).sum::<usize>();
        runs + self.runs.capacity() * size_of::<(Source, usize, Run)>()
            + self.named.held_bytes()
            + self.spans.held_bytes()
    }

    fn read_patterns(&mut self, redactor: &Redactor, window: Window, from: usize) {
        let rules = &*redactor.rules;
        let resumed = std::mem::take(&mut self.runs);
        let mut scratch = Scratch::default();
        // How far each pattern has read. None reads a byte twice, which keeps the time linear.
        let mut read = Vec::new();
        let mut go_on = |source: Source, rule: usize, at: usize, mut run: Run| {
            let place = match source {
                Source::Own(index) => rules.of_forms.len() + index,
                Source::Form(index) => index,
            };
            read.resize(read.len().max(place + 1), 0);
            if at < read[place] {
                return;
            }
            let mut add = |start, end, in_links| self.spans.add(redactor, Span { start, rule, end, in_links });
            read[place] = match source {
                Source::Own(index) => {
                    let begin = |at| rules.own.may_begin(index, window, at).then_some(at);
                    let found = |start, end| add(start, end, InLinks::Masked);
                    rules.own.pattern(index).run(window, at, &mut run, begin, &mut scratch, found)
                }
                Source::Form(index) => {
                    let form = Prefixes::get().form(index);
                    let found = |start, end| add(start, end, form.in_links());
                    form.pattern().run(window, at, &mut run, |at| form.prefix_before(window, at), &mut scratch, found)
                }
            };
            if !run.is_over() {
                self.runs.push((source, rule, run));
            }
        };

        for (source, rule, run) in resumed {
            go_on(source, rule, from, run);
        }
        rules.own.find_starts(window, from, |index, rule, at| go_on(Source::Own(index), rule, at, Run::default()));
        let named = rules.named.filter(|&rule| redactor.is_on[rule]);
        let mut named_spans = Vec::new();
        let mut found_named = |start, end| named_spans.extend(named.map(|rule| named_span(rule, start, end)));
        self.named.resume(window, &mut found_named);
        Prefixes::get().find(window, from, |found, at| match found {
            Found::Form(index) => {
                if let Some(rule) = rules.of_forms[index] {
                    go_on(Source::Form(index), rule, at, Run::default());
                }
            }
            Found::Name if named.is_some() => self.named.read(window, at, &mut found_named),
            Found::Name => {}
        });
        named_spans.into_iter().for_each(|span| self.spans.add(redactor, span));
    }

    fn settled(&self, redactor: &Redactor, window: Window) -> Settled {
        let mut settled = Settled { rules_on: window.end(), all_rules: window.end() };
        let mut hold = |rule: usize, start: usize| {
            settled.all_rules = settled.all_rules.min(start);
            if redactor.is_on[rule] {
                settled.rules_on = settled.rules_on.min(start);
            }
        };
        let rules = &*redactor.rules;
        rules.literals.iter().zip(self.literals_settled).for_each(|(literals, start)| hold(literals.rule(), start));
        self.runs.iter().for_each(|(_, rule, run)| hold(*rule, run.earliest_start()));
        rules.named.into_iter().for_each(|rule| hold(rule, self.named.earliest_start()));
        Prefixes::get().find_unfinished(window, |form, start| {
            rules.of_forms[form].into_iter().for_each(|rule| hold(rule, start));
        });
        settled
    }
}

fn named_span(rule: usize, start: usize, end: usize) -> Span {
    Span { start, rule, end, in_links: InLinks::StaysIfSigned }
}
