use std::io;
use std::net::SocketAddr;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Settings(#[from] belfry_config::Error),
    #[error(transparent)]
    Tls(#[from] belfry_tls::TlsError),
    #[error(transparent)]
    DataDirectory(#[from] belfry_raft::DirectoryError),
    #[error("cannot listen on {address}: {cause}; choose another address with --{setting}")]
    Listen {
        setting: &'static str,
        address: SocketAddr,
        cause: io::Error,
    },
    #[error("cannot read the limit on open files: {0}")]
    DescriptorLimit(io::Error),
}
