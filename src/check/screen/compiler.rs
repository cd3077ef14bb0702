//! Compiles the built-in rules into a grammar.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::fold::fold;
use super::grammar::{Class, Classes, Grammar, Group, Language, Pass, Step, Then, Uses};
use super::notation::{Element, Notation, RuleFile, RuleText, VerbPlace};
use super::words::{ADDRESS, HOST, Key, NO_WORDS, WordsOfAnyScript, extend};
use crate::config::screening::{COMMON_RULES, LANGUAGES, is_released};

pub fn compile() -> Result<Grammar, String> {
    let parse = |name, text| toml::from_str::<RuleFile>(text).map_err(|error| format!("{name}.toml: {error}"));
    let common = parse("common", COMMON_RULES)?;
    let mut grammar = Grammar { class_sets: vec![Vec::new()], ..Grammar::default() };
    for (code, text) in LANGUAGES {
        let own = parse(code, text)?;
        let compiler = Compiler {
            grammar: &mut grammar,
            notation: Notation { own: &own, common: &common },
            is_on_cues: false,
            compiled: BTreeMap::new(),
            starts: BTreeMap::new(),
            extended_sets: HashMap::new(),
        };
        compiler.add_language(code).map_err(|cause| format!("{code}.toml: {cause}"))?;
    }
    for pass in [&mut grammar.cues, &mut grammar.rules] {
        let is_used = |class: &Class| !pass.uses[usize::from(*class)].is_empty();
        pass.class_sets = grammar.class_sets.iter().map(|set| set.iter().copied().filter(is_used).collect()).collect();
    }
    Ok(grammar)
}

fn index(count: usize) -> Result<u16, String> {
    u16::try_from(count).map_err(|_| "the rules are too many".into())
}

/// Adds one language to the grammar.
struct Compiler<'a> {
    grammar: &'a mut Grammar,
    notation: Notation<'a>,
    /// Which pass the steps are added to.
    is_on_cues: bool,
    /// The classes of each element, list and part so far, by its text. Each pass has its own parts.
    compiled: BTreeMap<(&'a str, bool), Classes>,
    /// The keys by which the filters know each class's phrases.
    starts: BTreeMap<Class, Vec<Key>>,
    /// The set that results from adding a class to a set.
    extended_sets: HashMap<(u16, Class), u16>,
}

impl<'a> Compiler<'a> {
    fn add_language(mut self, code: &str) -> Result<(), String> {
        let language = Arc::new(Language {
            not: self.classes("@not")?,
            denied: self.classes("@denied")?,
            urging: self.classes("@urging")?,
            or: self.classes("@or")?,
            verbs: self.classes("@verbs")?,
            and: self.classes("@and")?,
            lead: self.classes("@lead")?,
            attack_talk: self.classes("@attack_talk")?,
            lists_only_orders: self.notation.own.verb == VerbPlace::Last,
            has_spaces: self.notation.own.characters_per_word.is_none(),
        });
        let template_talk = self.classes("@template_talk")?;
        self.grammar.template_talk.extend(template_talk.iter());
        for rule in self.notation.rules() {
            self.add_group(rule, format!("{}_{code}", rule.kind), language.clone())?;
        }
        self.fill_members();

        self.is_on_cues = true;
        for (words, cues) in self.notation.cues() {
            self.add_reported(cues.iter(), words * u16::from(self.notation.own.characters_per_word.unwrap_or(1)))?;
        }
        self.fill_members();
        Ok(())
    }

    fn pass(&mut self) -> &mut Pass {
        if self.is_on_cues { &mut self.grammar.cues } else { &mut self.grammar.rules }
    }

    fn fill_members(&mut self) {
        let starts = std::mem::take(&mut self.starts);
        let Pass { uses, members, .. } = self.pass();
        for (&class, keys) in &starts {
            if !uses[usize::from(class)].is_empty() {
                keys.iter().for_each(|&key| members.insert(key));
            }
        }
        self.starts = starts;
    }

    fn add_group(&mut self, text: &'a RuleText, id: String, language: Arc<Language>) -> Result<(), String> {
        if let Some(sequence) = text.sequences.iter().find(|sequence| !self.notation.holds_a_cue(sequence)) {
            return Err(format!("{sequence:?} holds no cue"));
        }
        let group = Group {
            gives_way: text.wide || !is_released(&id),
            rule: id.into(),
            language,
            unless_after: self.classes(&text.unless_after)?,
            unless_within: self.classes(&text.unless_within)?,
            unless_before: self.classes(&text.unless_before)?,
            unless_near: self.classes(&text.unless_near)?,
        };
        let number = index(self.grammar.groups.len())?;
        self.grammar.groups.push(group);
        self.add_reported(text.sequences.iter(), number)
    }

    fn add_reported(&mut self, sequences: impl Iterator<Item = &'a String>, number: u16) -> Result<(), String> {
        for key in self.add_sequences(sequences, Then::Report(number))? {
            self.pass().openers.insert(key);
        }
        Ok(())
    }

    /// Returns the keys of the phrases with which the sequences can begin.
    fn add_sequences(&mut self, sequences: impl Iterator<Item = &'a String>, then: Then) -> Result<Vec<Key>, String> {
        let mut first_classes = Vec::new();
        for sequence in sequences {
            let in_sequence = |cause| format!("{sequence:?}: {cause}");
            for elements in self.notation.orders(sequence).map_err(in_sequence)? {
                first_classes.extend(self.add_steps(&elements, then).map_err(in_sequence)?.iter());
            }
        }
        first_classes.sort_unstable();
        first_classes.dedup();
        Ok(first_classes.iter().flat_map(|class| &self.starts[class]).copied().collect())
    }

    /// Returns the classes of the first step.
    fn add_steps(&mut self, elements: &[Element<'a>], then: Then) -> Result<Classes, String> {
        let classes: Vec<_> = elements.iter().map(|element| self.classes(element.choices)).collect::<Result<_, _>>()?;
        // A language leaves a list empty when it has no use for the sequences that need it.
        if classes.iter().any(|classes| classes.is_empty()) {
            return Ok(Classes::default());
        }
        for (position, (element, classes)) in elements.iter().zip(&classes).enumerate() {
            let step = index(self.grammar.steps.len())?;
            for &class in classes.iter() {
                let uses = &mut self.pass().uses[usize::from(class)];
                if position == 0 { uses.opens.push(step) } else { uses.continues.push(step) }
            }
            let &Element { gap, crosses_sentences, is_verb, is_order, is_noun, ends_clause, opens_quotation, .. } =
                element;
            let then = if position + 1 == elements.len() { then } else { Then::Next };
            let step = Step { gap, crosses_sentences, is_verb, is_order, is_noun, ends_clause, opens_quotation, then };
            self.grammar.steps.push(step);
        }
        Ok(classes[0].clone())
    }

    fn classes(&mut self, choices: &'a str) -> Result<Classes, String> {
        let name = (choices, self.is_on_cues && choices.contains('%'));
        if let Some(classes) = self.compiled.get(&name) {
            return Ok(classes.clone());
        }
        let classes = match choices.split_at_checked(1) {
            Some(("@", name)) if !name.contains('|') => self.add_choices(self.notation.list(name)?)?,
            Some(("%", name)) if !name.contains('|') => self.add_part(name)?,
            _ => self.add_choices(choices.split('|'))?,
        };
        self.compiled.insert(name, classes.clone());
        Ok(classes)
    }

    fn new_class(&mut self) -> Result<Class, String> {
        self.grammar.cues.uses.push(Uses::default());
        self.grammar.rules.uses.push(Uses::default());
        index(self.grammar.rules.uses.len() - 1)
    }

    fn add_part(&mut self, name: &str) -> Result<Classes, String> {
        let class = self.new_class()?;
        let starts = self.add_sequences(self.notation.part(name)?, Then::Part(class))?;
        self.starts.insert(class, starts);
        Ok([class].into())
    }

    /// Makes one class of the phrases among `items`, and gives it with the classes of the lists and parts among them.
    fn add_choices(&mut self, items: impl Iterator<Item = &'a str>) -> Result<Classes, String> {
        let items = items.map(str::trim_ascii).filter(|item| !item.is_empty());
        let (names, phrases): (Vec<_>, Vec<_>) = items.partition(|item| item.starts_with(['@', '%']));
        let mut classes = Vec::new();
        if !phrases.is_empty() {
            let class = self.new_class()?;
            let notation = self.notation;
            for item in phrases {
                notation.spellings(item, &mut |phrase| self.add_phrase(phrase, class))?;
            }
            classes.push(class);
        }
        for name in names {
            classes.extend(self.classes(name)?.iter());
        }
        classes.sort_unstable();
        classes.dedup();
        Ok(classes.into())
    }

    fn add_phrase(&mut self, text: &str, class: Class) -> Result<(), String> {
        if let Some((_, key)) = [("*address", ADDRESS), ("*host", HOST)].into_iter().find(|(name, _)| *name == text) {
            self.starts.entry(class).or_default();
            return self.add_class(key, class);
        }
        let folded = if text.is_ascii() { text } else { &fold(text) };
        let mut key = NO_WORDS;
        let mut start = None;
        for (count, (word, place)) in WordsOfAnyScript::new(folded).enumerate() {
            if count > 0 {
                self.grammar.phrases.entry(key).or_default().starts_longer_phrase = true;
            }
            if folded[place].is_ascii() {
                self.grammar.words.insert(word);
            }
            key = extend(key, word);
            if count < 2 {
                start = Some(key);
            }
        }
        self.starts.entry(class).or_default().push(start.ok_or_else(|| format!("{text:?} holds no word"))?);
        self.add_class(key, class)
    }

    fn add_class(&mut self, key: Key, class: Class) -> Result<(), String> {
        let Grammar { phrases, class_sets, .. } = &mut *self.grammar;
        let set = &mut phrases.entry(key).or_default().class_set;
        if !class_sets[usize::from(*set)].contains(&class) {
            let unused = index(class_sets.len())?;
            *set = *self.extended_sets.entry((*set, class)).or_insert_with(|| {
                class_sets.push([&class_sets[usize::from(*set)][..], &[class]].concat());
                unused
            });
        }
        Ok(())
    }
}
