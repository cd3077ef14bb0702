//! Whether the agent answers. One that is frozen still takes connections, since its kernel does that.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::guard::Guard;
use crate::observe::AgentFault;

const TICK: Duration = Duration::from_secs(5);
/// After a call, so many ticks with no word from the agent lead to a probe.
const SILENT_TICKS: u8 = 3;
/// With no calls, an agent is probed once in so many ticks.
const IDLE_TICKS: u8 = 12;
/// Shorter than the five seconds that the shipped readiness probe waits.
const PROBE_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
pub enum Liveness {
    Answers,
    Unreachable,
    Silent,
}

#[derive(Default)]
pub struct LivenessWatch {
    /// 0 if the agent has answered since the last call was sent. Otherwise 1, and one more for each tick.
    silence: AtomicU8,
    answers: AtomicU64,
    /// It is locked during a probe, so that those who ask at once share one.
    last_probe: Mutex<Option<(Instant, Liveness)>>,
}

impl LivenessWatch {
    pub(super) fn sent(&self) {
        self.silence.fetch_max(1, Relaxed);
    }

    pub(super) fn answered(&self) {
        self.silence.store(0, Relaxed);
        self.answers.fetch_add(1, Relaxed);
    }

    /// Says whether a probe is due.
    fn tick(&self) -> bool {
        let longer = |ticks: u8| (ticks > 0).then(|| ticks.saturating_add(1));
        self.silence.fetch_update(Relaxed, Relaxed, longer).is_ok_and(|ticks| ticks >= SILENT_TICKS)
    }
}

/// Asks the agent now. Any status is an answer.
pub async fn probe(guard: &Guard) -> Liveness {
    let (watch, asked) = (&guard.agent.liveness, Instant::now());
    let mut last = watch.last_probe.lock().await;
    if let Some((_, liveness)) = last.filter(|(ended, _)| *ended > asked) {
        return liveness;
    }
    let (policy, answers) = (guard.current_policy(), watch.answers.load(Relaxed));
    let attempts = async {
        match guard.agent.probe(&policy.config).await {
            // The agent may just have closed a kept connection.
            Err(AgentFault::Broken) => guard.agent.probe(&policy.config).await,
            result => result,
        }
    };
    let liveness = match timeout(PROBE_TIME, attempts).await {
        Ok(Ok(())) => Liveness::Answers,
        Ok(Err(AgentFault::Connect | AgentFault::Tls(_))) => Liveness::Unreachable,
        // An agent with a long queue is busy, and not frozen.
        _ if watch.answers.load(Relaxed) != answers => Liveness::Answers,
        _ => Liveness::Silent,
    };
    match liveness {
        Liveness::Answers => watch.answered(),
        Liveness::Silent => watch.silence.store(SILENT_TICKS, Relaxed),
        Liveness::Unreachable => {}
    }
    guard.observer.metrics.agent_up.set((liveness == Liveness::Answers).into());
    *last = Some((Instant::now(), liveness));
    liveness
}

/// Keeps `agent_up` true. An agent that answers its callers is only connected to.
pub async fn watch(guard: Arc<Guard>) {
    let (watch, mut answers, mut idle_ticks) = (&guard.agent.liveness, 0, 0);
    loop {
        let earlier = std::mem::replace(&mut answers, watch.answers.load(Relaxed));
        idle_ticks = if answers == earlier { idle_ticks % IDLE_TICKS + 1 } else { 0 };
        if watch.tick() || idle_ticks == IDLE_TICKS {
            probe(&guard).await;
        } else {
            guard.observer.metrics.agent_up.set(guard.agent.is_reachable().await.into());
        }
        sleep(TICK).await;
    }
}
