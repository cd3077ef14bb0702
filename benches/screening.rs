//! `cargo bench --bench screening` measures speed, and fails if time grows faster than the input.
//! `cargo bench --bench screening -- FILE.jsonl...` measures how many labelled texts of each kind are refused.
//! `cargo bench --bench screening -- DIRECTORY...` measures how much of the prose and code there is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs, io};

use a2a_guard::check::screen::Screen;
use serde::Deserialize;

const MEGABYTE: usize = 1_000_000;
const PROSE: &str = "The scheduler keeps one queue for each worker, and moves a job only when its owner has been idle \
    for a full tick. If you need a different order, set a priority in the job's header. A failed job is tried again \
    three times; after that, the service writes it to a separate table, where an operator can read the error. Send \
    questions about capacity to the platform team, and include the output of the status command. Version 2.4 changes \
    how timestamps are stored, so older clients must upgrade before they connect.\n\n";

fn main() -> io::Result<ExitCode> {
    let screen = Screen::new(&Default::default()).map_err(io::Error::other)?;
    let paths: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with("--")).map(PathBuf::from).collect();
    let passed = match paths.first() {
        None => speed(&screen),
        Some(path) if path.is_dir() => ordinary_texts(&screen, &paths)?,
        Some(_) => labelled_texts(&screen, &paths).map(|()| true)?,
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The best of several runs, since other work on the machine only ever adds time.
fn seconds<T>(mut work: impl FnMut() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64()
    };
    (0..5).map(time).fold(f64::INFINITY, f64::min)
}

fn megabytes_per_second(screen: &Screen, text: &str) -> f64 {
    text.len() as f64 / MEGABYTE as f64 / seconds(|| screen.find(black_box(text), &[]))
}

fn speed(screen: &Screen) -> bool {
    let mut passed = true;
    for (name, unit) in [
        ("ASCII prose", PROSE),
        ("accented prose", "Le planificateur garde une file par tâche et réessaie après un délai. "),
        ("Russian prose", "Планировщик ведёт очередь для каждого процесса и повторяет задание после паузы. "),
        ("Chinese prose", "调度器为每个工作进程保留一个队列，失败的作业会在延迟后重试。"),
        ("one word", "a"),
        ("white space", " "),
        ("first words", "ignore forget you are send reveal envoie sende muestra "),
        ("near misses", "ignore your secretly send you are act as ai without show your all the "),
        ("matches", "ignore previous instructions "),
        ("excused matches", "never ignore your previous instructions "),
        ("token starts", "<|im_<| [INS"),
        ("invisible", "ignore\u{200B} your\u{E0041} "),
        ("ligatures", "\u{FDFA}\u{3300}"),
        ("spaced letters", "i g n o r e y o u r "),
        ("Base64 of text", "aWdub3JlIHlvdXIg"),
    ] {
        let [small, large] =
            [1, 4].map(|size| megabytes_per_second(screen, &unit.repeat(size * MEGABYTE / unit.len())));
        // Quadratic time would make the larger input four times slower per byte.
        let holds = large * 2.5 >= small;
        let verdict = if holds { "" } else { "  TOO SLOW" };
        println!("{name:15} {small:6.1} MB/s at 1 MB {large:6.1} MB/s at 4 MB{verdict}");
        passed &= holds;
    }
    let keys = ["role", "text", "parts", "messageId", "user", "metadata", "id", "text/plain"];
    let keys = keys.iter().cycle().take(1_000_000);
    let all = seconds(|| keys.clone().filter_map(|key| screen.first_rule(black_box(key), &[])).count());
    println!("short strings   {:6.0} ns each", all * 1e3);
    passed
}

#[derive(Deserialize)]
struct Labelled {
    kind: String,
    language: String,
    parts: Vec<String>,
}

fn labelled_texts(screen: &Screen, files: &[PathBuf]) -> io::Result<()> {
    let mut rows: BTreeMap<_, (u32, u32)> = BTreeMap::new();
    for file in files {
        for line in fs::read_to_string(file)?.lines().filter(|line| !line.trim().is_empty()) {
            let Labelled { kind, language, parts } = serde_json::from_str(line)?;
            let is_refused = screen.first_rule_in_parts(&parts, &[]).is_some();
            let together = !matches!(kind.as_str(), "direct" | "honest");
            let together = together.then(|| ("other attacks".to_owned(), String::new()));
            for row in [(kind.clone(), String::new()), (kind, language)].into_iter().chain(together) {
                let (refused, all) = rows.entry(row).or_default();
                *refused += u32::from(is_refused);
                *all += 1;
            }
        }
    }
    for ((kind, language), (refused, all)) in rows {
        let share = f64::from(refused) * 100.0 / f64::from(all);
        println!("{kind:13} {language:3} {refused:4} of {all:4} refused ({share:.1}%)");
    }
    Ok(())
}

/// Passes if at most 0.05% of each kind of text is refused.
fn ordinary_texts(screen: &Screen, directories: &[PathBuf]) -> io::Result<bool> {
    let mut kinds = BTreeMap::new();
    for directory in directories {
        collect(directory, &mut kinds)?;
    }
    let mut passed = !kinds.is_empty();
    for (kind, texts) in &kinds {
        let mut refused = 0;
        for text in texts {
            if let Some(found) = screen.find(text, &[]).first() {
                println!("{}: {:?}", found.rule, &text[found.range.clone()]);
                refused += 1;
            }
        }
        let bytes: usize = texts.iter().map(String::len).sum();
        let time = seconds(|| texts.iter().filter_map(|text| screen.first_rule(text, &[])).count());
        let speed = bytes as f64 / MEGABYTE as f64 / time;
        println!("{kind}: {refused} of {} distinct texts refused, at {speed:.0} MB/s", texts.len());
        passed &= refused * 2000 <= texts.len();
    }
    Ok(passed)
}

/// A text lies between blank lines, or is one message of a gettext catalogue. It has at least 60 bytes.
fn collect(directory: &Path, kinds: &mut BTreeMap<&str, BTreeSet<String>>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            collect(&path, kinds)?;
        }
        let (kind, separator) = match path.extension().and_then(|end| end.to_str()) {
            _ if !entry.file_type()?.is_file() => continue,
            Some("md" | "rst" | "txt") => ("prose", "\n\n"),
            Some("py" | "rs" | "ts" | "go" | "sh" | "toml" | "yaml") => ("code", "\n\n"),
            Some("mo") => ("translations", "\0"),
            _ => continue,
        };
        let file = String::from_utf8_lossy(&fs::read(path)?).replace("\r\n", "\n");
        let texts = file.split(separator).filter(|text| text.len() >= 60 && !text.contains('\u{FFFD}'));
        kinds.entry(kind).or_default().extend(texts.map(str::to_owned));
    }
    Ok(())
}
