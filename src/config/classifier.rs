//! The `[screening.service]` settings: a classifier that the operator runs.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::Secret;
use super::settings::{count, trimmed};
use super::text::as_text;

/// The rule id under which the classifier's verdicts are counted, observed and switched off.
pub const SERVICE_RULE: &str = "service";
/// A smaller window would cut most sentences.
const SMALLEST_WINDOW: u32 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub url: ServiceUrl,
    #[serde(default)]
    pub api: Api,
    #[serde(default = "default_threshold", deserialize_with = "threshold")]
    pub threshold: f64,
    /// The labels with which `predict` names an attack.
    #[serde(default = "default_labels", deserialize_with = "trimmed")]
    pub labels: Vec<String>,
    #[serde(default = "default_window", deserialize_with = "window")]
    pub window_bytes: u32,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// For all the requests of one call, and their waits.
    #[serde(default = "default_timeout")]
    pub timeout_seconds: NonZeroU32,
    #[serde(default = "default_concurrency")]
    pub concurrent_requests: NonZeroU32,
}

fn default_threshold() -> f64 {
    0.5
}

fn default_labels() -> Vec<String> {
    ["INJECTION", "JAILBREAK", "MALICIOUS", "LABEL_1"].map(String::from).into()
}

/// Fits the 512 tokens that common classifiers read, in any script.
fn default_window() -> u32 {
    1000
}

fn default_timeout() -> NonZeroU32 {
    count(5)
}

fn default_concurrency() -> NonZeroU32 {
    count(8)
}

fn threshold<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let score = Some(f64::deserialize(deserializer)?).filter(|&score| score > 0.0 && score <= 1.0);
    score.ok_or_else(|| D::Error::custom("write a score above 0, and at most 1"))
}

fn window<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let bytes = Some(u32::deserialize(deserializer)?).filter(|&bytes| bytes >= SMALLEST_WINDOW);
    bytes.ok_or_else(|| D::Error::custom(format!("the window is too small. Write {SMALLEST_WINDOW} or more")))
}

impl Service {
    /// A URL with no path gets the API's usual one.
    pub fn endpoint(&self) -> Url {
        let mut url = self.url.0.clone();
        if url.path() == "/" {
            url.set_path(match self.api {
                Api::Predict => "/predict",
                Api::Webhook => "/request",
            });
        }
        url
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// That of text-embeddings-inference.
    #[default]
    Predict,
    /// That of agentgateway's guardrails.
    Webhook,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceUrl(Url);

as_text!(ServiceUrl);

impl FromStr for ServiceUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
        url.map(Self).ok_or("write an http or https URL with no password and no query. A credential goes in `token`")
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
