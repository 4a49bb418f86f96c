//! Compiles the stock Lua 5.1 with `include/metered.h` as its user header.

use std::env;

/// Signed characters and no fused multiply-add make ARM compute what x86 does. Exceeding a limit
/// unwinds through Lua's frames.
const FLAGS: &str =
    r#"-Iinclude -DLUA_USER_H="metered.h" -fsigned-char -ffp-contract=off -fexceptions"#;

fn main() {
    println!("cargo:rerun-if-changed=include");
    let flags = format!("{} {FLAGS}", env::var("CFLAGS").unwrap_or_default());
    // SAFETY: no other thread is running. `lua_src` takes flags in no other way.
    #[allow(unsafe_code)]
    unsafe {
        env::set_var("CFLAGS", flags);
    }
    // Lua's own debug checks would count as work, and a debug node would disagree with the others.
    let mut lua = lua_src::Build::new();
    lua.debug(false).opt_level("2");
    lua.build(lua_src::Lua51).print_cargo_metadata();
}
