//! Where the server is, and how each side proves itself.

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisResult, TlsCertificates,
};
use url::Host;

use crate::config::store::{Access, StoreUrl};

pub fn new(url: &StoreUrl, access: &Access) -> RedisResult<Client> {
    let host = match &url.host {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    let address = if url.uses_tls {
        ConnectionAddr::TcpTls { host, port: url.port, insecure: false, tls_params: None }
    } else {
        ConnectionAddr::Tcp(host, url.port)
    };
    let mut login = RedisConnectionInfo::default().set_db(url.database.into()).set_skip_set_lib_name();
    if let Some(user) = &url.user {
        login = login.set_username(user.expose());
    }
    if let Some(password) = &access.password {
        login = login.set_password(password.expose());
    }
    let tcp = TcpSettings::default().set_nodelay(true);
    let info = address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp);
    if !url.uses_tls {
        return Client::open(info);
    }
    let client_tls = access.certificate_and_key_pem.as_ref().map(|(certificate, key)| ClientTlsConfig {
        client_cert: certificate.as_str().into(),
        client_key: key.expose().into(),
    });
    Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: access.ca_pem.clone().map(Vec::from) })
}
