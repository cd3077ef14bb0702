//! Where traces go, by OpenTelemetry's variables: https://opentelemetry.io/docs/specs/otel/protocol/exporter/

use std::path::Path;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

use super::file::read_text;
use super::{KeyFile, Problem, Secret, Sources};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Tracing {
    pub url: Url,
    /// They may hold a key.
    pub headers: HeaderMap,
    pub ca: Option<KeyFile>,
    pub timeout: Duration,
    pub resource: Vec<(String, String)>,
    /// Whether a caller's own choice to record its trace, or not to, is followed.
    pub follows_caller: bool,
    /// The share of the other traces that is recorded.
    pub ratio: f64,
}

/// `a=1,b=2`, with percent-encoded values.
fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let pair = |entry: &str| {
        let (key, value) = entry.split_once('=')?;
        Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
    };
    text.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect()
}

fn headers(text: &str) -> Option<HeaderMap> {
    let header =
        |(name, value): (String, String)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
    pairs(text)?.into_iter().map(header).collect()
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl Tracing {
    /// `None` if tracing is off. An error never quotes a value.
    pub fn read(sources: &Sources) -> Result<Option<Self>, String> {
        Self::from_variables(sources).map_err(|problem| problem.message)
    }

    fn from_variables(sources: &Sources) -> Result<Option<Self>, Problem> {
        let says =
            |name, word: &str| sources.text(name).map(|text| text.is_some_and(|text| text.eq_ignore_ascii_case(word)));
        // A variable for traces beats the one for all signals.
        let variable = |ending: &str| {
            let own = format!("OTEL_EXPORTER_OTLP_TRACES_{ending}");
            if matches!(sources.text(&own), Ok(None)) { format!("OTEL_EXPORTER_OTLP_{ending}") } else { own }
        };
        let endpoint = variable("ENDPOINT");
        let url = sources.read(&endpoint, "write a URL such as http://127.0.0.1:4318", web_url)?;
        let is_off = says("OTEL_SDK_DISABLED", "true")? || says("OTEL_TRACES_EXPORTER", "none")?;
        let Some(mut url) = url.filter(|_| !is_off) else { return Ok(None) };
        if !endpoint.contains("TRACES") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let is_http = |protocol: &str| protocol.starts_with("http/").then_some(());
        sources.read(&variable("PROTOCOL"), "write http/protobuf, and name the collector's HTTP port", is_http)?;

        let mut resource =
            sources.read("OTEL_RESOURCE_ATTRIBUTES", "write key=value,key=value", pairs)?.unwrap_or_default();
        let listed_name = resource.extract_if(.., |(key, _)| key == "service.name").last().map(|(_, name)| name);
        let name = sources.text("OTEL_SERVICE_NAME")?.map(str::to_owned).or(listed_name);
        resource.push(("service.name".into(), name.unwrap_or_else(|| env!("CARGO_PKG_NAME").into())));

        let share = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        let sampler = sources.text("OTEL_TRACES_SAMPLER")?.unwrap_or("parentbased_always_on").to_ascii_lowercase();
        let ratio = match sampler.trim_start_matches("parentbased_") {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => {
                sources.read("OTEL_TRACES_SAMPLER_ARG", "write a number from 0 to 1", share)?.unwrap_or(1.0)
            }
            _ => return Err(Problem::anywhere("OTEL_TRACES_SAMPLER: write always_on, always_off or traceidratio")),
        };
        let name = variable("CERTIFICATE");
        let ca = sources.text(&name)?.map(|path| read_text(Path::new(path))).transpose().map_err(Problem::anywhere)?;
        let milliseconds = |text: &str| text.parse().ok().filter(|&count| count > 0).map(Duration::from_millis);
        Ok(Some(Self {
            url,
            headers: sources.read(&variable("HEADERS"), "write name=value,name=value", headers)?.unwrap_or_default(),
            ca: ca.map(|text| KeyFile { name, text: Secret::new(&text) }),
            timeout: sources.read(&variable("TIMEOUT"), "write milliseconds", milliseconds)?.unwrap_or(DEFAULT_TIMEOUT),
            resource,
            follows_caller: sampler.starts_with("parentbased_"),
            ratio,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Flags;

    #[test]
    fn the_variables_are_read_as_opentelemetry_defines_them() {
        let endpoint = ("EXPORTER_OTLP_ENDPOINT", "http://c:4318/base/");
        for (name, variables, want) in [
            ("none", vec![], Ok(None)),
            ("for all signals", vec![endpoint], Ok(Some("http://c:4318/base/v1/traces"))),
            (
                "for traces",
                vec![endpoint, ("EXPORTER_OTLP_TRACES_ENDPOINT", " https://t/own ")],
                Ok(Some("https://t/own")),
            ),
            ("disabled", vec![endpoint, ("SDK_DISABLED", "TRUE")], Ok(None)),
            ("no exporter", vec![endpoint, ("TRACES_EXPORTER", "none")], Ok(None)),
            ("no scheme", vec![("EXPORTER_OTLP_ENDPOINT", "c:4318")], Err("OTEL_EXPORTER_OTLP_ENDPOINT")),
            ("gRPC", vec![endpoint, ("EXPORTER_OTLP_PROTOCOL", "grpc")], Err("OTEL_EXPORTER_OTLP_PROTOCOL")),
            ("a bare key", vec![endpoint, ("EXPORTER_OTLP_HEADERS", "hush")], Err("OTEL_EXPORTER_OTLP_HEADERS")),
        ] {
            let variables =
                variables.iter().map(|(name, value)| (format!("OTEL_{name}").into(), value.into())).collect();
            let read = Tracing::read(&Sources { flags: Flags::default(), variables });
            let url = read.as_ref().map(|tracing| tracing.as_ref().map(|tracing| tracing.url.as_str()));
            assert_eq!(url.map_err(|error| error.split(':').next().unwrap()), want, "{name}");
            assert!(!read.is_err_and(|error| error.contains("hush")), "{name}");
        }
    }
}
