//! Generates the Rust code with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=allot");
    let files = ["allot/internal/v1/ledger.proto", "allot/internal/v1/raft.proto"];
    let grpc = cfg!(feature = "grpc");
    let public = protox::Compiler::new(["."])?
        .include_imports(true)
        .include_source_info(true)
        .open_file("allot/v1/admin.proto")?
        .encode_file_descriptor_set();
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("public.binpb"), public)?;
    tonic_prost_build::configure()
        .build_client(grpc)
        .build_server(grpc)
        .bytes(".")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
