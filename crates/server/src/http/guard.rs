//! Who may ask: the node's users, but no other site's page in their browsers.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};
use belfry_config::{AuthError, Settings, User};
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::uri::Authority;
use http::{HeaderValue, StatusCode, Uri};

use crate::access;
use crate::logins::Listener;
use crate::node::Node;

/// Trusted types make the browser refuse any string as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Whether the connection showed a client certificate. Only the probes may go without one.
#[derive(Clone, Copy)]
pub(super) struct Certified(pub bool);

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("this node requires a client certificate")]
    Uncertified,
    #[error(
        "this node does not go by that host name: use its IP address, or add the name to http-hosts"
    )]
    Host,
    #[error("requests from other sites' pages are refused")]
    OtherSite,
    #[error(transparent)]
    Unauthenticated(#[from] AuthError),
    #[error("the status page needs the admin right")]
    NotAdmin,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let text = format!("{self}\n");
        if let Self::Unauthenticated(_) = self {
            let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="belfry", charset="UTF-8""#)];
            return (StatusCode::UNAUTHORIZED, challenge, text).into_response();
        }
        (StatusCode::FORBIDDEN, text).into_response()
    }
}

/// Lets a request through with its `Arc<User>`.
pub(super) async fn users_only(
    State(node): State<Arc<Node>>,
    Extension(Certified(is_certified)): Extension<Certified>,
    Extension(address): Extension<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if node.settings.tls_client_ca.is_some() && !is_certified {
        return Err(Refusal::Uncertified);
    }
    check_source(&node.settings, &request)?;
    let credentials = header(&request, AUTHORIZATION);
    let user = node
        .logins
        .log_in_by_header(Listener::Http, address, credentials)
        .await?;
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
}

pub(super) async fn admins_only(
    Extension(user): Extension<Arc<User>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    access::admin(&user, "status page").map_err(|_| Refusal::NotAdmin)?;
    Ok(next.run(request).await)
}

/// Limits what a browser does with any response.
pub(super) async fn confine(response: Response) -> impl IntoResponse {
    let headers = AppendHeaders([
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ]);
    (headers, response)
}

fn header(request: &Request, name: impl http::header::AsHeaderName) -> Option<&[u8]> {
    request.headers().get(name).map(HeaderValue::as_bytes)
}

fn check_source(settings: &Settings, request: &Request) -> Result<(), Refusal> {
    let host = header(request, HOST).and_then(|host| Authority::try_from(host).ok());
    let host = host.filter(|host| is_own_name(settings, host.host()));
    let host = host.ok_or(Refusal::Host)?;

    // A reverse proxy may have rewritten the host, so a listed name counts as our own origin too.
    let is_own_origin = |origin| {
        let origin = Uri::try_from(origin).unwrap_or_default();
        let authority = origin.authority();
        authority.is_some_and(|origin| *origin == host || is_listed(settings, origin.host()))
    };
    // Images and the like come without an origin, but browsers still say who wants them.
    let site = header(request, "sec-fetch-site");
    let is_from_elsewhere = matches!(site, Some(b"cross-site" | b"same-site"));
    let follows_a_link =
        request.uri().path() == "/" && header(request, "sec-fetch-dest") == Some(b"document");

    if header(request, ORIGIN).is_none_or(is_own_origin) && (!is_from_elsewhere || follows_a_link) {
        return Ok(());
    }
    Err(Refusal::OtherSite)
}

/// Anyone can point a name of their own at this node, and their page would then be of its origin.
fn is_own_name(settings: &Settings, name: &str) -> bool {
    let advertised = settings.advertise.as_deref();
    let advertised = advertised.and_then(|address| address.rsplit_once(':'));
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || advertised.is_some_and(|(host, _)| name.eq_ignore_ascii_case(host))
        || is_listed(settings, name)
}

fn is_listed(settings: &Settings, name: &str) -> bool {
    let mut listed = settings.http_hosts.iter();
    listed.any(|host| name.eq_ignore_ascii_case(host))
}
