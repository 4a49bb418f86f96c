//! `belfry bench`.

use std::io;

use anyhow::Result;
use belfry_bench::Credentials;

use crate::connect::Login;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    bench: belfry_bench::Args,
    #[command(flatten)]
    login: Login,
}

pub fn run(Args { bench, login }: Args) -> Result<()> {
    let credentials = Credentials {
        password: login.password()?,
        tls: login.tls()?,
        user: login.user,
    };
    Ok(belfry_bench::run(&bench, credentials, io::stdout())?)
}
