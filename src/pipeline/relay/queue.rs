//! The notifications for one webhook: inspected as they come, and delivered one at a time.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use tokio::select;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::backlog::{Room, charge_to};
use super::deliver::{Exemptions, Queued, deliver};
use super::registration::Registration;
use crate::a2a::json::Document;
use crate::a2a::reply::Payload;
use crate::capacity::{Charge, WorkPermit};
use crate::check::Policy;
use crate::observe::audit::clipped;
use crate::observe::{Delivery, Notification, Stop};
use crate::pipeline::guard::Guard;
use crate::pipeline::ownership::Recorder;
use crate::pipeline::reply::{NotificationInspector, Owners};
use crate::pipeline::rights::{self, Unmasked};
use crate::refusal::Refusal;
use crate::rewrite::mask_stream::StreamMasker;

/// What a queue and a notification hold besides their texts.
const QUEUE_BYTES: usize = 8 << 10;
const NOTIFICATION_BYTES: usize = 1 << 10;

pub struct Arrival {
    pub body: Bytes,
    pub media_type: HeaderValue,
    pub notification: Notification,
}

type Receipt = oneshot::Sender<Result<(), Stop>>;

pub struct Handle {
    registration: Arc<Registration>,
    /// Each arrival's request waits for its receipt, and pays for its body until then.
    arrivals: mpsc::UnboundedSender<(Arrival, Receipt)>,
}

/// That of a queue that is open.
pub fn registration(guard: &Guard, name: &str) -> Option<Arc<Registration>> {
    guard.relay.queues.lock().get(name).map(|handle| handle.registration.clone())
}

/// Returns once the notification is inspected. One that is refused has been recorded.
pub async fn hand_in(guard: &Guard, registration: Arc<Registration>, mut arrival: Arrival) -> Result<(), Stop> {
    let (receipt, answer) = oneshot::channel();
    {
        // A queue closes only under this lock, and only if nothing is on its way to it.
        let mut queues = guard.relay.queues.lock();
        let name = registration.name.clone();
        if queues.get(&name).is_none_or(|handle| handle.arrivals.is_closed()) {
            let handle = Queue::open(guard, registration).inspect_err(|stop| {
                record_drop(&mut arrival.notification, stop.clone(), guard);
            })?;
            queues.insert(name.clone(), handle);
        }
        let _ = queues[&name].arrivals.send((arrival, receipt));
    }
    answer.await.unwrap_or(Err(Stop::GuardStopped))
}

fn record_drop(notification: &mut Notification, stop: Stop, guard: &Guard) {
    notification.record(&Delivery::Dropped(stop.into()), &guard.observer, &guard.current_policy().redactor);
}

struct Queue {
    guard: Arc<Guard>,
    registration: Arc<Registration>,
    inspector: NotificationInspector,
    /// What the inspector lets through.
    unmasked: Unmasked,
    /// Those that the inspector has, with the exemptions that they were judged under.
    held: VecDeque<(Notification, Exemptions)>,
    ready: VecDeque<Queued>,
    /// For the queue itself and what the inspector holds.
    room: Room,
    /// For the work on a large text.
    memory: Arc<Charge>,
    last_arrival: Instant,
    /// No notification can continue a text of those so far.
    has_ended: bool,
    knows_task: bool,
}

fn inspector_for(registration: &Registration, policy: &Policy) -> NotificationInspector {
    let caller = registration.caller_under(&policy.config);
    let recorder = Recorder::for_notifications(registration.operation, &caller, &policy.config);
    let mut inspector = NotificationInspector::new(recorder, &caller, policy);
    if !registration.operation.sends_message() {
        inspector.step(StreamMasker::join_late);
    }
    inspector
}

impl Queue {
    fn open(guard: &Guard, registration: Arc<Registration>) -> Result<Handle, Stop> {
        let guard = guard.relay.started().guard.upgrade().ok_or(Stop::GuardStopped)?;
        let (policy, account) = (guard.current_policy(), registration.caller.account());
        let budget_bytes = policy.limits().buffered_bytes.get() as usize;
        let backlog = guard.relay.backlogs.of(account.clone(), &guard.budget, budget_bytes);
        let queue = Self {
            room: Room::take(backlog, QUEUE_BYTES + registration.bytes())?,
            memory: Arc::new(charge_to(account, &guard.budget, budget_bytes)),
            inspector: inspector_for(&registration, &policy),
            unmasked: Unmasked::of(registration.caller.permissions_under(&policy.config), &policy.config),
            registration: registration.clone(),
            guard,
            held: VecDeque::new(),
            ready: VecDeque::new(),
            last_arrival: Instant::now(),
            has_ended: false,
            knows_task: false,
        };
        let (arrivals, incoming) = mpsc::unbounded_channel();
        tokio::spawn(queue.run(incoming));
        Ok(Handle { registration, arrivals })
    }

    async fn run(mut self, mut arrivals: mpsc::UnboundedReceiver<(Arrival, Receipt)>) {
        let (guard, registration) = (self.guard.clone(), self.registration.clone());
        // The records only live shorter if this fails.
        let _ = registration.renew(&*guard.store).await;
        let mut delivery = JoinSet::new();
        loop {
            if delivery.is_empty() {
                if let Some(next) = self.ready.pop_front() {
                    delivery.spawn(deliver(guard.clone(), registration.clone(), next));
                } else if self.has_ended && self.try_close(&arrivals) {
                    return;
                }
            }
            // An agent that is silent for this long would have its stream broken off.
            let (patience, timeout) =
                (self.inspector.patience(), guard.current_policy().config.settings.agent.timeout());
            select! {
                biased;
                Some(_) = delivery.join_next() => {}
                Some((mut arrival, receipt)) = arrivals.recv() => {
                    let _ = receipt.send(match self.inspect(&mut arrival).await {
                        Ok(exemptions) => self.accept(arrival.notification, exemptions).await,
                        Err(stop) => {
                            record_drop(&mut arrival.notification, stop.clone(), &guard);
                            Err(stop)
                        }
                    });
                }
                () = sleep_until(self.last_arrival + patience.unwrap_or(timeout)), if !self.has_ended => {
                    self.has_ended = patience.is_none();
                    let step = if self.has_ended { StreamMasker::break_off } else { StreamMasker::wait_is_over };
                    let _ = self.step(step).await;
                }
                () = guard.draining.cancelled(), if !self.has_ended => {
                    self.has_ended = true;
                    let _ = self.step(StreamMasker::break_off).await;
                }
            }
        }
    }

    fn try_close(&self, arrivals: &mpsc::UnboundedReceiver<(Arrival, Receipt)>) -> bool {
        let mut queues = self.guard.relay.queues.lock();
        arrivals.is_empty() && queues.remove(&self.registration.name).is_some()
    }

    /// Even a notification that will find no room is inspected: it may hold the start of a secret.
    async fn inspect(&mut self, arrival: &mut Arrival) -> Result<Exemptions, Stop> {
        let (guard, memory, policy) = (self.guard.clone(), self.memory.clone(), self.guard.current_policy());
        let registration = self.registration.clone();
        let permissions = registration.caller.permissions_under(&policy.config);
        if self.unmasked.has_lapsed(permissions, &policy) {
            // What the old inspector holds is recorded when it is dropped.
            let _ = self.step(StreamMasker::break_off).await;
            self.inspector = inspector_for(&registration, &policy);
            self.unmasked = Unmasked::of(permissions, &policy.config);
        }
        let sees_all_tasks = rights::sees_all_tasks(permissions, &policy.config);
        let exemptions = Exemptions { unmasked: self.unmasked.clone(), sees_all_tasks };

        let Arrival { body, media_type, notification } = arrival;
        let (mut task, mut is_last) = (None, false);
        let note = |document: &Document<'_>| {
            let payload = Payload::of(document.root());
            let ids = payload.ids();
            notification.details.task = ids.task.as_deref().map(clipped);
            notification.details.context = ids.context.as_deref().map(clipped);
            notification.details.task_state = payload.state().map(Into::into);
            (task, is_last) = (ids.task, payload.is_last());
        };
        let owners = Owners { store: &*guard.store, sees_all_tasks };
        let permit = self.permit(body, &memory).await?;
        permit.run(pin!(self.inspector.push(body, media_type.clone(), owners, note))).await?;
        (self.last_arrival, self.has_ended) = (Instant::now(), is_last);
        if let Some(task) = task.filter(|_| !self.knows_task) {
            self.knows_task = self.registration.learn_task(&task, &*guard.store).await.is_ok();
        }
        Ok(exemptions)
    }

    /// Fails if a notification had to be dropped.
    async fn accept(&mut self, notification: Notification, exemptions: Exemptions) -> Result<(), Stop> {
        self.held.push_back((notification, exemptions));
        if self.has_ended {
            return self.step(StreamMasker::finish).await;
        }
        let queued = self.take_ready();
        if self.pay_for_held().is_err() {
            return self.step(StreamMasker::break_off).await.and(queued);
        }
        queued
    }

    async fn step(&mut self, step: fn(&mut StreamMasker)) -> Result<(), Stop> {
        let memory = self.memory.clone();
        let permit = self.permit(&[], &memory).await.unwrap_or(WorkPermit::INLINE);
        permit.run(pin!(async { self.inspector.step(step) })).await;
        self.take_ready()
    }

    async fn permit<'c>(&self, json: &[u8], memory: &'c Charge) -> Result<WorkPermit<'c>, Refusal> {
        self.guard.permit(json, self.inspector.holds_much(), memory, &self.guard.current_policy()).await
    }

    fn pay_for_held(&mut self) -> Result<(), Refusal> {
        let held = self.inspector.held_bytes() + self.held.len() * NOTIFICATION_BYTES;
        self.room.resize(QUEUE_BYTES + self.registration.bytes() + held)
    }

    fn take_ready(&mut self) -> Result<(), Stop> {
        let (ready, mut redactions) = self.inspector.take_ready();
        let released: Vec<_> = self.held.drain(..ready.len()).collect();
        // What is released is paid for on its own from here on.
        let _ = self.pay_for_held();
        let mut result = Ok(());
        for ((inspected, bytes), (mut notification, exemptions)) in ready.into_iter().zip(released) {
            notification.redactions = std::mem::take(&mut redactions);
            match Room::take(self.room.backlog.clone(), bytes + NOTIFICATION_BYTES) {
                Ok(room) => {
                    let task = notification.details.task.as_deref().unwrap_or_default();
                    let place = self.guard.relay.lines.join(self.registration.destination(task));
                    self.ready.push_back(Queued { inspected, notification, exemptions, room, place });
                }
                Err(refusal) => {
                    record_drop(&mut notification, refusal.clone().into(), &self.guard);
                    result = Err(refusal.into());
                }
            }
        }
        result
    }
}
