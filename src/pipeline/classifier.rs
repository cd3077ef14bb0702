//! Asks the operator's classifier about a call's texts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use crate::check::classifier::{BadAnswer, Texts, is_attack, question, windows};
use crate::check::refused_parts::Digest;
use crate::config::classifier::Service;
use crate::config::{Config, Secret};
use crate::http::{Client, ClientError};

/// An answer that masks repeats its window, and JSON may spell a byte with six.
const ANSWER_BYTES_PER_BYTE: usize = 6;
const SPARE_ANSWER_BYTES: usize = 64 << 10;
/// With more parts than this in a refused window, all of them are held to be at fault.
const MAX_PARTS_ASKED: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Setup(String),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("the server answered with status {}", .0.as_u16())]
    Status(StatusCode),
    #[error(transparent)]
    Answer(#[from] BadAnswer),
}

pub enum Verdict {
    Passed,
    /// With the text parts that are at fault.
    Attack(Vec<Digest>),
}

/// Keeps its connections and its bound over a reload that leaves its settings alone.
#[derive(Default)]
pub struct Classifier(Mutex<Option<Arc<Link>>>);

impl Classifier {
    pub async fn judge(&self, texts: &Texts, service: &Service, config: &Config) -> Result<Verdict, Fault> {
        let link = self.link(service, config).await?;
        let asker = Asker {
            link: &link,
            token: config.credentials.classifier_token.as_ref(),
            deadline: Instant::now() + timeout_of(service),
        };
        let bytes = service.window_bytes as usize;
        for window in windows(texts.message(), bytes) {
            if asker.ask(&texts.message()[window.clone()]).await? {
                return Ok(Verdict::Attack(asker.blame(texts.parts_in(window).collect()).await));
            }
        }
        for window in windows(texts.others(), bytes) {
            if asker.ask(&texts.others()[window]).await? {
                return Ok(Verdict::Attack(Vec::new()));
            }
        }
        Ok(Verdict::Passed)
    }

    async fn link(&self, service: &Service, config: &Config) -> Result<Arc<Link>, Fault> {
        let ca = config.key_files.classifier_ca.clone();
        let ca_text = ca.as_ref().map(|file| file.text.clone());
        let mut current = self.0.lock().await;
        if let Some(link) = current.as_ref().filter(|link| link.service == *service && link.ca_text == ca_text) {
            return Ok(link.clone());
        }
        let timeout = timeout_of(service);
        let max_bytes = service.window_bytes as usize * ANSWER_BYTES_PER_BYTE + SPARE_ANSWER_BYTES;
        let client = spawn_blocking(move || Client::new(ca.as_ref(), timeout, max_bytes)).await;
        let link = Link {
            client: client.unwrap_or_else(|error| Err(error.to_string())).map_err(Fault::Setup)?,
            places: Semaphore::new(service.concurrent_requests.get() as usize),
            service: service.clone(),
            ca_text,
        };
        Ok(current.insert(Arc::new(link)).clone())
    }
}

fn timeout_of(service: &Service) -> Duration {
    Duration::from_secs(service.timeout_seconds.get().into())
}

struct Link {
    service: Service,
    ca_text: Option<Secret>,
    client: Client,
    /// First come, first served. A call queues anew for each window, so a long text holds up no short one.
    places: Semaphore,
}

/// Asks for one call.
struct Asker<'a> {
    link: &'a Link,
    token: Option<&'a Secret>,
    deadline: Instant,
}

impl Asker<'_> {
    /// Whether `text` is an attack.
    async fn ask(&self, text: &str) -> Result<bool, Fault> {
        let Link { service, client, places, .. } = self.link;
        let send = async {
            let _place = places.acquire().await.expect("it is never closed");
            let mut request =
                Request::post(service.endpoint().as_str()).header(header::CONTENT_TYPE, "application/json");
            if let Some(token) = self.token {
                request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
            }
            let request = request.body(Bytes::from(question(service.api, text))).map_err(|_| ClientError::Url)?;
            client.send(request).await
        };
        let answer = timeout_at(self.deadline, send).await.unwrap_or(Err(ClientError::Timeout))?;
        if !answer.status().is_success() {
            return Err(Fault::Status(answer.status()));
        }
        Ok(is_attack(service, answer.body())?)
    }

    /// The parts that are attacks alone, or else all of them. An honest part must not be removed from a later call.
    async fn blame(&self, parts: Vec<(&str, &str)>) -> Vec<Digest> {
        let mut at_fault = Vec::new();
        if (2..=MAX_PARTS_ASKED).contains(&parts.len()) {
            for &(whole, held) in &parts {
                if self.ask(held).await.unwrap_or(false) {
                    at_fault.push(Digest::of(whole));
                }
            }
        }
        if at_fault.is_empty() { Digest::of_some(parts.iter().map(|(whole, _)| *whole)) } else { at_fault }
    }
}
