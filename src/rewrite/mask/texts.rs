//! The texts that grow over a stream's events, or that a task holds in pieces.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use super::parts;
use super::pieces::Verdicts;
use super::sequence::Sequence;
use crate::a2a::content;
use crate::a2a::reply::{Kind, Payload, Piece};
use crate::rewrite::redact::{Mask, Redactor, Urgency};

/// With this many artifacts unfinished, the older half is forgotten.
const MAX_OPEN_ARTIFACTS: usize = 4096;
/// Names the mask over text that continues a forgotten artifact, and so cannot be judged.
const UNREAD: &str = "unread";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// The status messages of the task at work.
    Progress,
    /// Those, and every other message that came between them.
    Messages,
    /// A keyed hash stands for the id, which may be long.
    Artifact(u64),
}

#[derive(Default)]
struct Text {
    sequence: Sequence,
    last_piece: usize,
    last_event: usize,
    held_bytes: usize,
}

pub struct Texts {
    redactor: Arc<Redactor>,
    /// Boxed, since even the smallest table has four places.
    texts: HashMap<Key, Box<Text>>,
    /// The texts with pieces that wait for a verdict.
    open: HashSet<Key>,
    verdicts: Verdicts,
    events: usize,
    held_bytes: usize,
    has_forgotten: bool,
    /// The first event may continue a text.
    pub joins_late: bool,
}

impl Texts {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self {
            redactor,
            texts: HashMap::new(),
            open: HashSet::new(),
            verdicts: Verdicts::default(),
            events: 0,
            held_bytes: 0,
            has_forgotten: false,
            joins_late: false,
        }
    }

    /// Takes the pieces of the next event.
    pub fn read(&mut self, payload: Payload<'_>, pieces: &[Piece<'_>]) {
        self.events += 1;
        if payload.kind == Kind::Task && pieces.iter().filter(|piece| piece.artifact_id.is_none()).count() > 1 {
            // Its history tells the messages again from the start.
            self.end(&Key::Progress, Urgency::Abandoned);
            self.end(&Key::Messages, Urgency::Abandoned);
            if payload.may_lack_early_history() {
                self.begin_midway(Key::Progress);
            }
        } else if self.joins_late && self.events == 1 {
            match pieces.first() {
                Some(Piece { artifact_id: Some(id), appends: true, .. }) => self.begin_midway(self.key_of(id)),
                Some(Piece { is_progress: true, .. }) => self.begin_midway(Key::Progress),
                _ => {}
            }
        }
        pieces.iter().for_each(|piece| self.read_piece(piece));
    }

    /// Judges the tails of the texts that have had no piece for `events` events.
    pub fn hurry(&mut self, urgency: Urgency, events: usize) {
        self.open.shrink_to(4 * self.open.len().max(4));
        let waiting = self.open.iter().filter(|key| self.texts[*key].last_event + events <= self.events);
        for key in waiting.copied().collect::<Vec<_>>() {
            self.change(&key, |text, redactor, verdicts| text.sequence.hurry(redactor, urgency, verdicts));
        }
    }

    /// Whether the oldest `count` pieces have been judged.
    pub fn has_masks(&mut self, count: usize) -> bool {
        self.verdicts.has_complete(count)
    }

    pub fn take_masks(&mut self, count: usize) -> Vec<Vec<Mask>> {
        self.verdicts.take(count)
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes + self.verdicts.held_bytes()
    }

    fn key_of(&self, artifact_id: &str) -> Key {
        Key::Artifact(self.texts.hasher().hash_one(artifact_id))
    }

    fn begin_midway(&mut self, key: Key) {
        self.change(&key, |text, redactor, _| text.sequence = Sequence::midway(redactor));
    }

    fn read_piece(&mut self, piece: &Piece<'_>) {
        let parts: Vec<Cow<'_, str>> = content::text_parts(piece.holder).map(|(_, text)| text).collect();
        let (joined, mut masks) = match &parts[..] {
            [part] => (Cow::Borrowed(&**part), Vec::new()),
            _ if piece.appends => (parts.concat().into(), parts::find_in_each(&self.redactor, &parts)),
            _ => (parts.concat().into(), parts::find(&self.redactor, &parts)),
        };
        let Some(id) = &piece.artifact_id else {
            let number = self.verdicts.add(masks);
            return self.read_message(piece, number, &joined);
        };
        let key = self.key_of(id);
        if piece.appends && self.has_forgotten && !self.texts.contains_key(&key) && !joined.is_empty() {
            masks.push(Mask { range: 0..joined.len(), rule: UNREAD.into(), continues: false });
            self.verdicts.add(masks);
            return;
        }
        let number = self.verdicts.add(masks);
        self.add(&key, piece, number, &joined);
        if piece.is_last {
            self.end(&key, Urgency::Ended);
        } else if self.texts.len() > MAX_OPEN_ARTIFACTS {
            self.forget_older_half();
        }
    }

    fn read_message(&mut self, piece: &Piece<'_>, number: usize, text: &str) {
        if text.is_empty() {
            return;
        }
        if !piece.is_progress && !self.texts.contains_key(&Key::Messages) {
            let so_far = self.texts.get(&Key::Progress).map(|text| text.sequence.fork(&mut self.verdicts));
            self.change(&Key::Messages, |text, _, _| text.sequence = so_far.unwrap_or_default());
        }
        if piece.is_progress {
            self.add(&Key::Progress, piece, number, text);
        }
        if self.texts.contains_key(&Key::Messages) {
            self.add(&Key::Messages, piece, number, text);
        }
    }

    fn add(&mut self, key: &Key, piece: &Piece<'_>, number: usize, new_text: &str) {
        let event = self.events;
        self.change(key, |text, redactor, verdicts| {
            text.last_piece = number;
            if new_text.is_empty() {
                return;
            }
            text.last_event = event;
            if piece.appends {
                text.sequence.append(redactor, number, new_text, verdicts);
            } else {
                text.sequence.add(redactor, number, new_text, verdicts);
            }
        });
    }

    fn end(&mut self, key: &Key, urgency: Urgency) {
        if let Some(mut text) = self.texts.remove(key) {
            text.sequence.hurry(&self.redactor, urgency, &mut self.verdicts);
            self.held_bytes -= text.held_bytes;
            self.open.remove(key);
        }
    }

    fn forget_older_half(&mut self) {
        let artifacts = self.texts.iter().filter(|(key, _)| matches!(key, Key::Artifact(_)));
        let mut artifacts: Vec<_> = artifacts.map(|(key, text)| (text.last_piece, *key)).collect();
        artifacts.sort_unstable_by_key(|(last_piece, _)| *last_piece);
        artifacts.iter().take(MAX_OPEN_ARTIFACTS / 2).for_each(|(_, key)| self.end(key, Urgency::Bound));
        self.has_forgotten = true;
    }

    /// Every change goes through here, so that the totals stay right.
    fn change(&mut self, key: &Key, change: impl FnOnce(&mut Text, &Redactor, &mut Verdicts)) {
        let text = self.texts.entry(*key).or_default();
        let was_open = text.sequence.is_open();
        change(text, &self.redactor, &mut self.verdicts);
        self.held_bytes -= text.held_bytes;
        text.held_bytes = size_of::<Text>() + text.sequence.held_bytes();
        self.held_bytes += text.held_bytes;
        match (was_open, text.sequence.is_open()) {
            (false, true) => _ = self.open.insert(*key),
            (true, false) => _ = self.open.remove(key),
            _ => {}
        }
    }
}
