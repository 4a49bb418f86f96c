//! A script has its user's rights, on every node that runs it.

use belfry_tests::{Value, array, bulk};

use crate::users::Right::{Publish, Read, Write};
use crate::users::{guarded, is_error, login, words};

const CALL: &str = "return redis.call(unpack(ARGV))";
const CHECK: &str = "return redis.acl_check_cmd(unpack(ARGV))";

#[tokio::test]
async fn a_script_reaches_only_what_its_user_may() {
    let cluster = guarded(3).start_with_quorum().await;
    let mut admin = login(&cluster[1], "default").await;
    admin.call(&["MSET", "secret", "kept", "open", "x"]).await;
    let eval = |name, script, command| [vec![name, script, "0"], words(command)].concat();
    for (missing, name, allowed, refused) in [
        (Publish, "EVAL", "publish open x", "publish secret x"),
        (Write, "EVAL", "set open x", "set secret x"),
        (Write, "EVAL", "append open x", "flushall"),
        (Read, "EVAL", "get open", "get secret"),
        (Read, "EVAL", "getset open x", "rename secret open"),
        (Read, "EVAL_RO", "strlen open", "strlen secret"),
    ] {
        let mut user = login(&cluster[0], &missing.lacker()).await;
        let reply = user.call(&eval(name, CALL, allowed)).await;
        assert!(!matches!(reply, Value::Error(_)), "{allowed}: {reply:?}");
        let reply = user.call(&eval(name, CALL, refused)).await;
        assert!(
            is_error(&reply, "ERR ACL failure in script"),
            "{refused}: {reply:?}"
        );
        assert_eq!(
            user.call(&eval(name, CHECK, allowed)).await,
            Value::Integer(1)
        );
        assert_eq!(user.call(&eval(name, CHECK, refused)).await, Value::Null);
    }
    let mut user = login(&cluster[0], &Read.lacker()).await;
    let list = "redis.call('set', 'open', table.concat(redis.call('keys', '*'), ' '))";
    user.call(&["EVAL", list, "0"]).await;
    assert_eq!(admin.call(&["GET", "open"]).await, bulk("open"));
    assert_eq!(admin.call(&["MGET", "secret"]).await, array(&["kept"]));
    cluster[0].logged(&["permission denied", "secret"]).await;
}
