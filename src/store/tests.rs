//! One suite for both stores. tests/real/test_fleet.py starts a server and runs the ignored half.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::*;

/// The `[store]` table for the test server, with a prefix that no other test has.
pub fn shared_table() -> String {
    let url = std::env::var("A2A_TEST_STORE").expect("A2A_TEST_STORE is not set. Use tests/real/run.sh -k fleet");
    format!("[store]\nurl = '{url}'\nprefix = 'test-{}'\ndeadline_milliseconds = 60000\n", fastrand::u64(..))
}

macro_rules! on_both_stores {
    ($($test:ident $settings:literal),* $(,)?) => {
        mod embedded {$(
            #[tokio::test]
            async fn $test() {
                let directory = tempfile::tempdir().unwrap();
                let config = super::Config { state_dir: directory.path().into(), ..super::Config::from_toml($settings) };
                super::$test(super::open(&config).unwrap().into()).await;
            }
        )*}

        mod shared {$(
            #[tokio::test]
            #[ignore = "needs a server: tests/real/run.sh -k fleet"]
            async fn $test() {
                let config = super::Config::from_toml(&format!("{}\n{}", $settings, super::shared_table()));
                super::$test(super::open(&config).unwrap().into()).await;
            }
        )*}
    };
}

on_both_stores!(
    each_caller_has_its_own_allowance_on_each_meter "",
    a_peek_counts_nothing "",
    a_new_limit_applies_to_what_is_counted "",
    the_first_claim_holds "",
    turns_end_at_the_limit "",
    rivals_get_no_more_than_there_is "",
    a_full_table_forgets_nobody "",
    only_the_owner_keeps_a_record_alive "ownership.expire_seconds = 1",
);

async fn is_granted(store: &dyn Store, meter: Meter, who: &str, limit: u32) -> bool {
    match store.take(meter, who, limit).await.unwrap() {
        Allowance::Granted => return true,
        Allowance::RetryAfter(seconds) => assert!((1..=60).contains(&seconds), "{seconds}"),
    }
    false
}

async fn each_caller_has_its_own_allowance_on_each_meter(store: Arc<dyn Store>) {
    store.ping().await.unwrap();
    for meter in [Meter::Calls, Meter::Reads, Meter::Cancels, Meter::PublicCalls, Meter::WrongTokens] {
        for who in ["alice", "Alice", "", "index", "overflow", "jwt:a b\r\n*ü"] {
            for want in [true, true, false, false] {
                assert_eq!(is_granted(&*store, meter, who, 2).await, want, "{meter:?} {who:?}");
            }
        }
    }
}

async fn a_peek_counts_nothing(store: Arc<dyn Store>) {
    for _ in 0..2 {
        for _ in 0..3 {
            assert_eq!(store.peek(Meter::WrongTokens, "a", 2).await.unwrap(), Allowance::Granted);
        }
        assert!(is_granted(&*store, Meter::WrongTokens, "a", 2).await);
    }
    assert_ne!(store.peek(Meter::WrongTokens, "a", 2).await.unwrap(), Allowance::Granted);
}

async fn a_new_limit_applies_to_what_is_counted(store: Arc<dyn Store>) {
    for (limit, want) in [(9, true), (9, true), (1, false), (2, false), (3, true), (3, false), (u32::MAX, true)] {
        assert_eq!(is_granted(&*store, Meter::Calls, "a", limit).await, want, "{limit}");
    }
}

async fn the_first_claim_holds(store: Arc<dyn Store>) {
    let (task, context, unknown) = (Key::task_owner("1"), Key::context_owner("1"), Key::task_owner("2"));
    let (alice, bob): (Arc<str>, Arc<str>) = ("jwt:ali ce\r\nü".into(), "007".into());
    assert_eq!(store.lookup(&[]).await.unwrap(), []);
    assert_eq!(store.lookup(&[task]).await.unwrap(), [None]);
    assert_eq!(store.claim(&[(task, alice.clone())]).await.unwrap(), std::slice::from_ref(&alice));
    let holders = store.claim(&[(task, bob.clone()), (context, bob.clone())]).await.unwrap();
    assert_eq!(holders, [alice.clone(), bob.clone()]);
    assert_eq!(store.lookup(&[context, unknown, task]).await.unwrap(), [Some(bob), None, Some(alice)]);
}

async fn turns_end_at_the_limit(store: Arc<dyn Store>) {
    let turns = [("a", u32::MAX, true), ("a", 2, true), ("a", 2, false), ("b", 2, true), ("a", 3, true)];
    for (context, limit, want) in turns {
        assert_eq!(store.take_turn(Key::turns(context), limit).await.unwrap(), want, "{context} {limit}");
    }
}

async fn rivals_get_no_more_than_there_is(store: Arc<dyn Store>) {
    let rivals = (0..200).map(|number| {
        let (store, name) = (store.clone(), Arc::<str>::from(number.to_string()));
        async move {
            let holders = store.claim(&[(Key::context_owner("c"), name.clone())]).await.unwrap();
            let has_turn = store.take_turn(Key::turns("c"), 7).await.unwrap();
            [holders == [name], has_turn, is_granted(&*store, Meter::Calls, "a", 50).await]
        }
    });
    let results = rivals.collect::<JoinSet<_>>().join_all().await;
    assert_eq!([0, 1, 2].map(|prize| results.iter().filter(|won| won[prize]).count()), [1, 7, 50]);
}

async fn a_full_table_forgets_nobody(store: Arc<dyn Store>) {
    let crowd = (0..500).map(|group| {
        let store = store.clone();
        async move {
            for member in 0..100 {
                assert!(is_granted(&*store, Meter::WrongTokens, &format!("{group}.{member}"), 1).await);
            }
        }
    });
    crowd.collect::<JoinSet<_>>().join_all().await;
    for (who, want) in [("new", true), ("newer", true), ("newest", false), ("499.99", true), ("499.99", false)] {
        assert_eq!(is_granted(&*store, Meter::WrongTokens, who, 2).await, want, "{who}");
    }
    assert_ne!(store.peek(Meter::WrongTokens, "unseen", 2).await.unwrap(), Allowance::Granted);
    assert!(is_granted(&*store, Meter::Calls, "newest", 1).await);
}

async fn only_the_owner_keeps_a_record_alive(store: Arc<dyn Store>) {
    let (key, start) = (Key::context_owner("c"), Instant::now());
    store.claim(&[(key, "alice".into())]).await.unwrap();
    while store.claim(&[(key, "bob".into())]).await.unwrap() != [Arc::<str>::from("bob")] {
        assert!(start.elapsed() < Duration::from_secs(60), "the record never expires");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert!(start.elapsed() > Duration::from_millis(990), "the record expired early");
}

#[test]
fn a_long_context_id_is_known_under_other_punctuation() {
    for (one, other, same) in [
        ("ctx-0123456789abcdef", " ctx-0123456789abcdef.", true),
        ("ctx-0123456789abcdef", "ctx-0123456789abcdee", false),
        ("chat-1-12", "chat-11-2", false),
    ] {
        assert_eq!(Key::context_owner(one) == Key::context_owner(other), same, "{other}");
    }
}
