//! An agent on the Rust SDK's server. It passes each message to the model, and takes a port.

use std::env;
use std::sync::Arc;

use a2a::{A2AError, AgentCard, StreamResponse};
use a2a_server::agent_card::agent_card_router;
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::rest::rest_router;
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryPushConfigStore, InMemoryTaskStore, StaticAgentCard,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::{Value, from_value, json};

type Event = Result<StreamResponse, A2AError>;

struct Notes;

impl AgentExecutor for Notes {
    fn execute(&self, context: ExecutorContext) -> BoxStream<'static, Event> {
        let working = status(&context, json!({"state": "TASK_STATE_WORKING"}));
        let completed = async move {
            let text = context.message.as_ref().and_then(|message| message.text());
            let answer =
                ask_model(text.unwrap_or_default()).await.map_err(|error| A2AError::internal(error.to_string()))?;
            let message = json!({
                "messageId": format!("answer-{}", context.task_id),
                "role": "ROLE_AGENT",
                "parts": [{"text": answer}],
            });
            let completed = json!({"state": "TASK_STATE_COMPLETED", "message": message});
            status(&context, completed)
        };
        stream::iter([working]).chain(stream::once(completed)).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> BoxStream<'static, Event> {
        stream::iter([status(&context, json!({"state": "TASK_STATE_CANCELED"}))]).boxed()
    }
}

fn status(context: &ExecutorContext, status: Value) -> Event {
    let update = json!({"taskId": context.task_id, "contextId": context.context_id, "status": status});
    from_value(json!({"statusUpdate": update})).map_err(|error| A2AError::internal(error.to_string()))
}

async fn ask_model(text: &str) -> reqwest::Result<Value> {
    let base = env::var("OPENAI_BASE_URL").expect("the harness sets OPENAI_BASE_URL");
    let request = reqwest::Client::new()
        .post(format!("{base}/chat/completions"))
        .json(&json!({"model": "mock", "messages": [{"role": "user", "content": text}]}));
    let reply: Value = request.send().await?.json().await?;
    Ok(reply["choices"][0]["message"]["content"].clone())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = format!("127.0.0.1:{}", env::args().nth(1).ok_or("give a port")?);
    let interface = |binding, path| {
        let url = format!("http://{address}{path}");
        json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"})
    };
    let card: AgentCard = from_value(json!({
        "name": "notes",
        "description": "Keeps notes.",
        "version": "1",
        "supportedInterfaces": [interface("JSONRPC", "/jsonrpc"), interface("HTTP+JSON", "/rest")],
        "capabilities": {"streaming": true, "pushNotifications": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [],
    }))?;
    let handler = DefaultRequestHandler::new(Notes, InMemoryTaskStore::new())
        .with_capabilities(card.capabilities.clone())
        .with_push_config_store(InMemoryPushConfigStore::new());
    let handler = Arc::new(handler);
    let app = axum::Router::new()
        .nest("/jsonrpc", jsonrpc_router(handler.clone()))
        .nest("/rest", rest_router(handler))
        .merge(agent_card_router(Arc::new(StaticAgentCard::new(card))));
    axum::serve(tokio::net::TcpListener::bind(&address).await?, app).await?;
    Ok(())
}
