use std::time::Duration;

use crate::dial::Dialer;
use crate::link::Link;
use crate::{Ack, Client, Error, Tls};

/// The settings of a [`Client`].
///
/// ```no_run
/// # async fn example() -> Result<(), belfry_client::Error> {
/// use belfry_client::{Ack, Client};
///
/// let client = Client::builder("node-1:7379,node-2:7379,node-3:7379")
///     .user("billing")
///     .password("s3cret")
///     .ack(Ack::Cluster)
///     .connect()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) addresses: String,
    pub(crate) user: String,
    pub(crate) password: Option<String>,
    pub(crate) tls: Option<Tls>,
    pub(crate) ack: Ack,
    pub(crate) node_timeout: Duration,
    pub(crate) failover_timeout: Duration,
}

impl Builder {
    pub(crate) fn new(addresses: &str) -> Self {
        Self {
            addresses: addresses.to_owned(),
            user: "default".to_owned(),
            password: None,
            tls: None,
            ack: Ack::Unspecified,
            node_timeout: Duration::from_secs(5),
            failover_timeout: Duration::from_secs(10),
        }
    }

    /// The user whom the password belongs to, if it is not `default`.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = user.into();
        self
    }

    /// The node's password, or the user's.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Connects with TLS.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// When publishes are answered. By default, as the node's `publish-ack` setting says.
    pub fn ack(mut self, ack: Ack) -> Self {
        self.ack = ack;
        self
    }

    /// How long a node may be silent, though pinged, before it counts as lost. The default is 5 s.
    pub fn node_timeout(mut self, timeout: Duration) -> Self {
        self.node_timeout = timeout;
        self
    }

    /// How long calls wait for another node before they fail with [`Error::Unavailable`].
    /// The default is 10 s. Subscriptions and watches that were live wait for ever.
    pub fn failover_timeout(mut self, timeout: Duration) -> Self {
        self.failover_timeout = timeout;
        self
    }

    /// Connects to the first node that answers. Fails if none does, or if the password is refused.
    pub async fn connect(self) -> Result<Client, Error> {
        let link = Link::open(Dialer::new(&self)?, self.ack, self.failover_timeout).await?;
        Ok(Client { link, db: 0 })
    }
}
