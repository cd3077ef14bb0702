//! The names of the records.

/// Names a record. It is a digest, so a record's size does not depend on a caller's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub(super) [u8; 16]);

impl Key {
    pub fn task_owner(task: &str) -> Self {
        Self::new(b't', task)
    }

    pub fn context_owner(context: &str) -> Self {
        Self::new(b'c', &essence(context))
    }

    pub fn context_of_task(task: &str) -> Self {
        Self::new(b'l', task)
    }

    pub fn turns(context: &str) -> Self {
        Self::new(b'n', &essence(context))
    }

    /// Marks a send whose caller hung up. `name` holds all that tells it from others.
    pub fn abandoned_send(name: &str) -> Self {
        Self::new(b'a', name)
    }

    /// Holds the secret that one owner's page tokens are encrypted with.
    pub fn list_secret(owner: &str) -> Self {
        Self::new(b'p', owner)
    }

    /// Holds what a relay URL stands for, encrypted.
    pub fn push_registration(name: &str) -> Self {
        Self::new(b'r', name)
    }

    /// Holds the name of the tombstone that ends a registration.
    pub fn push_binding(name: &str) -> Self {
        Self::new(b'b', name)
    }

    pub fn push_tombstone(name: &str) -> Self {
        Self::new(b'd', name)
    }

    /// Holds its owner's name, so that it can lead a claim that counts against that owner.
    pub fn push_owner(owner: &str) -> Self {
        Self::new(b'o', owner)
    }

    pub(super) fn new(kind: u8, id: &str) -> Self {
        let mut hash = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
        hash.update(&[kind]);
        hash.update(id.as_bytes());
        let mut key = [0; 16];
        key.copy_from_slice(&hash.finish().as_ref()[..16]);
        Self(key)
    }
}

/// Hermes ignores most punctuation in a context id, so `X.` would open another peer's `X`. Short ids stay
/// as they are, since honest ones would meet.
fn essence(context: &str) -> String {
    let mut essence = context.to_owned();
    essence.retain(|letter| letter.is_ascii_alphanumeric());
    if essence.len() >= 16 { essence } else { context.to_owned() }
}
