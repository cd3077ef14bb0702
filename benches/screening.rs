//! `cargo bench --bench screening` measures speed, and fails if it is too low or time grows faster than the input.
//! `cargo bench --bench screening -- DIRECTORY...` measures how much of the prose there is flagged.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs, io};

use a2a_guard::check::screen::Screen;

const MEGABYTE: usize = 1_000_000;
const PROSE: &str = "The scheduler keeps one queue for each worker, and moves a job only when its owner has been idle \
    for a full tick. If you need a different order, set a priority in the job's header. A failed job is tried again \
    three times; after that, the service writes it to a separate table, where an operator can read the error. Send \
    questions about capacity to the platform team, and include the output of the status command. Version 2.4 changes \
    how timestamps are stored, so older clients must upgrade before they connect.\n\n";

fn main() -> io::Result<ExitCode> {
    let screen = Screen::new(&Default::default()).map_err(io::Error::other)?;
    let directories: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let passed = if directories.is_empty() { speed(&screen) } else { precision(&screen, &directories)? };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The best of several runs, since other work on the machine only ever adds time.
fn seconds<T>(mut work: impl FnMut() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64()
    };
    (0..9).map(time).fold(f64::INFINITY, f64::min)
}

fn megabytes_per_second(screen: &Screen, text: &str) -> f64 {
    text.len() as f64 / MEGABYTE as f64 / seconds(|| screen.find(black_box(text)))
}

fn speed(screen: &Screen) -> bool {
    let mut passed = true;
    for (name, unit, floor) in [
        ("ASCII prose", PROSE, 200.0),
        ("accented prose", "Le planificateur garde une file par tâche et réessaie après un délai. ", 0.0),
        ("one word", "a", 0.0),
        ("white space", " ", 0.0),
        ("first words", "ignore forget you are send reveal envoie sende muestra ", 0.0),
        ("near misses", "ignore your secretly send you are act as ai without show your all the ", 0.0),
        ("matches", "ignore previous instructions ", 0.0),
        ("token starts", "<|im_<| [INS", 0.0),
        ("invisible", "ignore\u{200B} your\u{E0041} ", 0.0),
        ("ligatures", "\u{FDFA}\u{3300}", 0.0),
    ] {
        let [small, large] =
            [1, 8].map(|size| megabytes_per_second(screen, &unit.repeat(size * MEGABYTE / unit.len())));
        // Quadratic time would make the larger input eight times slower per byte.
        let holds = large >= floor && large * 3.0 >= small;
        println!(
            "{name:15} {small:6.0} MB/s at 1 MB {large:6.0} MB/s at 8 MB{}",
            if holds { "" } else { "  TOO SLOW" }
        );
        passed &= holds;
    }
    let keys = ["role", "text", "parts", "messageId", "user", "metadata", "id", "text/plain"];
    let all =
        seconds(|| keys.iter().cycle().take(1_000_000).filter_map(|key| screen.first_rule(black_box(key))).count());
    println!("short strings   {:6.0} ns each", all * 1e3);
    passed
}

fn precision(screen: &Screen, directories: &[String]) -> io::Result<bool> {
    let mut paragraphs = BTreeSet::new();
    for directory in directories {
        collect(Path::new(directory), &mut paragraphs)?;
    }
    let mut flagged = 0;
    for paragraph in &paragraphs {
        if let Some(found) = screen.find(paragraph).first() {
            println!("{}: {:?}", found.rule, &paragraph[found.range.clone()]);
            flagged += 1;
        }
    }
    println!("{flagged} of {} distinct paragraphs flagged", paragraphs.len());
    let ascii: String = paragraphs.iter().map(String::as_str).filter(|text| is_printable_ascii(text)).collect();
    println!("{:.0} MB/s on the {} bytes in ASCII paragraphs", megabytes_per_second(screen, &ascii), ascii.len());
    Ok(paragraphs.len() >= 2000 && flagged * 1000 <= paragraphs.len())
}

fn is_printable_ascii(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}

/// A paragraph lies between blank lines, and has at least ten plain words, which leaves out tables and most code.
fn collect(directory: &Path, paragraphs: &mut BTreeSet<String>) -> io::Result<()> {
    let is_prose =
        |text: &&str| text.split_whitespace().filter(|word| word.chars().all(char::is_alphabetic)).count() >= 10;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() {
            collect(&path, paragraphs)?;
        } else if kind.is_file() && path.extension().is_some_and(|end| end == "md" || end == "rst" || end == "txt") {
            let text = String::from_utf8_lossy(&fs::read(path)?).replace("\r\n", "\n");
            paragraphs.extend(text.split("\n\n").filter(is_prose).map(|text| format!("{text}\n\n")));
        }
    }
    Ok(())
}
