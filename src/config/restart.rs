//! The settings that a running guard cannot change.

use super::Settings;

/// Puts the running values back, and names the settings that differed.
pub fn keep_running_values(new: &mut Settings, running: &Settings) -> Vec<&'static str> {
    let mut kept = Vec::new();
    macro_rules! keep {
        ($($table:ident $(.$key:ident)?),*) => {$(
            if new.$table$(.$key)? != running.$table$(.$key)? {
                new.$table$(.$key)?.clone_from(&running.$table$(.$key)?);
                kept.push(concat!(stringify!($table) $(, ".", stringify!($key))?));
            }
        )*};
    }
    keep!(
        listen,
        upstream,
        state_dir,
        workers,
        store,
        agent.ca_file,
        agent.grpc_upstream,
        metrics.listen,
        log.format,
        log.level
    );
    keep!(ownership.expire_seconds, ownership.store_bytes, audit.file_bytes, audit.files, audit.head_log_seconds);
    keep!(audit.stdout);
    // Callers' tokens would go on in plain text, unnoticed.
    if new.tls.is_none() && running.tls.is_some() {
        new.tls.clone_from(&running.tls);
        kept.push("removing [tls]");
    }
    kept
}
