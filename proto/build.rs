//! Generates the Rust code with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=allot");
    let files = ["allot/internal/v1/ledger.proto", "allot/internal/v1/raft.proto"];
    let grpc = cfg!(feature = "grpc");
    tonic_prost_build::configure()
        .build_client(grpc)
        .build_server(grpc)
        .bytes(".")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
