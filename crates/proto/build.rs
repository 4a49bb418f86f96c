use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use heck::{ToShoutySnakeCase, ToSnakeCase};
use prost::Message;
use prost_types::FileDescriptorSet;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut public = protox::Compiler::new(["proto"])?;
    public.include_source_info(true).include_imports(true);
    public.open_files(files_in("proto/belfry/v1")?)?;
    let public = public.file_descriptor_set();
    fs::write(out.join("public.descriptors"), public.encode_to_vec())?;
    let peer = protox::compile(files_in("proto/belfry/peer/v1")?, ["proto"])?;
    let mut raft = peer.clone();
    raft.file
        .retain(|file| file.name().ends_with("/raft.proto"));
    fs::write(
        out.join("numbers.rs"),
        field_numbers(&public) + "pub mod raft {\n" + &field_numbers(&raft) + "}\n",
    )?;

    for descriptors in [public.clone(), peer] {
        tonic_prost_build::configure()
            .bytes(".")
            .compile_fds(descriptors)?;
    }

    let encoded_out = out.join("encoded");
    fs::create_dir_all(&encoded_out)?;
    let mut served = public;
    served
        .file
        .retain(|file| !file.name().ends_with("/cluster.proto"));
    let bounded = |builder: tonic_prost_build::Builder, name| {
        builder.extern_path(
            format!(".belfry.v1.{name}"),
            format!("crate::encoded::Bounded<crate::v1::{name}>"),
        )
    };
    [
        "SubscribeRequest",
        "ListenRequest",
        "NumSubRequest",
        "DeleteRequest",
        "HashGetRequest",
        "HashSetRequest",
        "HashDeleteRequest",
        "PipelineRequest",
    ]
    .into_iter()
    .fold(tonic_prost_build::configure(), bounded)
    .build_client(false)
    .out_dir(encoded_out)
    .extern_path(".belfry.v1", "crate::v1")
    .extern_path(
        ".belfry.v1.PublishStreamRequest",
        "crate::encoded::Undecoded",
    )
    .extern_path(".belfry.v1.AppendRequest", "crate::encoded::Undecoded")
    .extern_path(
        ".belfry.v1.AppendStreamRequest",
        "crate::encoded::Undecoded",
    )
    .extern_path(".belfry.v1.ConsumeRequest", "crate::encoded::Undecoded")
    .extern_path(".belfry.v1.ReadResponse", "crate::encoded::Encoded")
    .extern_path(".belfry.v1.ConsumeResponse", "crate::encoded::Encoded")
    .extern_path(".belfry.v1.SubscribeResponse", "crate::encoded::Encoded")
    .extern_path(".belfry.v1.ListenResponse", "crate::encoded::Encoded")
    .compile_fds(served)?;
    Ok(())
}

/// A module for each message, with a constant for each field.
fn field_numbers(descriptors: &FileDescriptorSet) -> String {
    let mut code = String::new();
    for message in descriptors.file.iter().flat_map(|file| &file.message_type) {
        code += &format!("pub mod {} {{\n", message.name().to_snake_case());
        for field in &message.field {
            let name = field.name().to_shouty_snake_case();
            code += &format!("    pub const {name}: u32 = {};\n", field.number());
        }
        code += "}\n";
    }
    code
}

fn files_in(folder: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "proto"));
    files.sort();
    Ok(files)
}
