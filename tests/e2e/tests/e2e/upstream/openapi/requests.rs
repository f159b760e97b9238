//! From arguments to a request.

use mcp_edge_e2e::assert_contains_all;

use super::*;

fn parameter(name: &str, place: &str) -> Value {
    json!({"name": name, "in": place, "schema": {}})
}

#[tokio::test]
async fn keys_get_names_that_models_admit_and_go_out_as_they_were() {
    let mut parameters = Vec::from(
        [
            "filter[id]",
            "filter_id",
            "StartTime<",
            "StartTime>",
            "$top",
            "id",
        ]
        .map(|it| parameter(it, "query")),
    );
    parameters.push(parameter("id", "path"));
    let request_body = body(
        "application/json",
        json!({"properties": {"id": {}, "a b": {}}}),
    );
    let post = json!({"operationId": "go", "parameters": parameters, "requestBody": request_body});
    let api = Api::start(openapi(json!({"/a/{id}": {"post": post}}))).await;
    let edge = api.edge("").start().await;
    let names = [
        "StartTime_gt",
        "StartTime_lt",
        "a_b",
        "filter_id",
        "filter_id_query",
        "id",
        "id_body",
        "id_query",
        "top",
    ];
    assert_eq!(
        keys(&tools(&edge).await["go"]["inputSchema"]["properties"]),
        names
    );

    let arguments = names
        .iter()
        .zip(1..)
        .map(|(name, number)| (*name, number))
        .collect();
    let seen = api.request(&edge, Request::call("go", arguments)).await;
    assert_eq!(
        seen.line,
        "POST /a/6?filter%5Bid%5D=5&filter_id=4&StartTime%3C=2&StartTime%3E=1&%24top=9&id=8"
    );
    assert_eq!(seen.text(), r#"{"a b":3,"id":7}"#);
    assert_contains_all(
        &api.refusal(&edge, Request::call("go", json!({"id": 1, "typo": 1})))
            .await,
        &["typo"],
    );
}

#[tokio::test]
async fn an_argument_stays_data() {
    let parameters = json!([
        parameter("X-Note", "header"),
        parameter("Host", "header"),
        parameter("c", "cookie"),
        parameter("q", "query")
    ]);
    let paths = json!({
        "/items/{id}/files/{+path}": {"get": {"operationId": "files"}},
        "/items/{id:[^/]+}": {"get": {"operationId": "get", "parameters": parameters}},
        "/items/{id}/secrets": {"get": {"operationId": "secrets"}},
        "/items/all": {"get": {"operationId": "all"}},
        "/items": {"get": {"operationId": "list"}},
    });
    let api = Api::start(openapi(paths)).await;
    let edge = api.edge("include = ['get']").start().await;
    let seen = api
        .request(
            &edge,
            Request::call(
                "get",
                json!({"id": "a/b?c#d\r\n", "c": "x; admin=1", "q": "&a=1#"}),
            ),
        )
        .await;
    assert_eq!(seen.line, "GET /items/a%2Fb%3Fc%23d%0D%0A?q=%26a%3D1%23");
    assert_eq!(seen.header("cookie"), "c=x%3B%20admin=1");
    for (arguments, cause) in [
        (json!({"id": ".."}), ". or .."),
        (json!({"id": "..\\admin"}), ". or .."),
        (json!({"id": "a/../../admin"}), ". or .."),
        (json!({"id": ""}), "id is empty"),
        (json!({"id": "5/secrets"}), "GET /items/{id}/secrets"),
        (json!({"id": "ALL"}), "GET /items/all"),
        (json!({"id": "/"}), "GET /items."),
        (json!({"id": "1/files/a/b"}), "GET /items/{id}/files/"),
        (json!({"id": "5%2Fsecrets/"}), "GET /items/{id}/secrets"),
        (
            json!({"id": "1", "q": {"k".repeat(20_000): vec![0; 15_000]}}),
            "too long",
        ),
        (json!({"id": "1", "X-Note": "a\r\nHost: b"}), "one line"),
        (json!({"id": "1", "X-Note": vec![1; 40_000]}), "too long"),
        (json!({"id": "1", "Host": "b"}), "Host"),
    ] {
        assert_contains_all(
            &api.refusal(&edge, Request::call("get", arguments)).await,
            &[cause],
        );
    }
}

#[tokio::test]
async fn an_integer_keeps_every_digit() {
    let id = json!({"name": "id", "in": "path", "schema": {"type": "integer"}});
    let put = json!({"operationId": "put", "parameters": [id], "requestBody": body("application/json", json!({"type": "array"}))});
    let api = Api::start(openapi(json!({"/{id}": {"put": put}}))).await;
    api.script(|seen| {
        reply(
            200,
            &[("content-type", "application/json")],
            format!("{{\n\"got\": {}}}", seen.text()),
        )
    });
    let (edge, long) = (api.edge("").start().await, "123456789012345678901234567890");
    let params = format!(r#"{{"name":"put","arguments":{{"id":{long},"body":[{long}]}}}}"#);
    let call = Request::post(format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#
    ));
    let call = call.header("mcp-protocol-version", "2025-11-25");
    assert_contains_all(
        &call.send(&edge.url).await.text,
        &[&format!(r#""structuredContent":{{"got": [{long}]}}"#)],
    );
    assert_eq!(api.request(&edge, call).await.line, format!("PUT /{long}"));
}

#[tokio::test]
async fn each_kind_of_body_goes_in_its_own_form() {
    let mut form = body(
        "application/x-www-form-urlencoded",
        json!({"properties": {"a": {}, "meta": {}}}),
    );
    form["content"]["application/x-www-form-urlencoded"]["encoding"] =
        json!({"meta": {"style": "deepObject"}});
    let optional = json!({"content": {"application/json": {"schema": {"required": ["a"], "properties": {"a": {}}}}}});
    let bodies = [
        ("form", form),
        ("bytes", body("image/png", json!({}))),
        ("text", body("text/csv", json!({}))),
        ("maybe", optional),
    ];
    let paths = bodies.map(|(name, body)| {
        (
            format!("/{name}"),
            json!({"post": {"operationId": name, "requestBody": body}}),
        )
    });
    let api = Api::start(openapi(paths.into_iter().collect())).await;
    let edge = api.edge("").start().await;
    for (tool, arguments, content_type, sent) in [
        (
            "form",
            json!({"a": [1, "+"], "meta": {"k": "v"}}),
            "application/x-www-form-urlencoded",
            &b"a=1&a=%2B&meta%5Bk%5D=v"[..],
        ),
        ("bytes", json!({"body": "AP8\n"}), "image/png", b"\x00\xff"),
        (
            "text",
            json!({"body": "a,é\n"}),
            "text/csv",
            "a,é\n".as_bytes(),
        ),
        (
            "maybe",
            json!({"a": null}),
            "application/json",
            br#"{"a":null}"#,
        ),
        ("maybe", json!({}), "", b""),
    ] {
        let seen = api.request(&edge, Request::call(tool, arguments)).await;
        assert_eq!(
            (seen.header("content-type"), &*seen.body),
            (content_type, sent)
        );
        assert_eq!(seen.header("content-length"), sent.len().to_string());
    }
    let multiplying = json!({"meta": {"k".repeat(900): vec![1; 9000]}});
    assert_contains_all(
        &api.refusal(&edge, Request::call("form", multiplying)).await,
        &["too large"],
    );
    assert_contains_all(
        &api.refusal(&edge, Request::call("bytes", json!({"body": "!"})))
            .await,
        &["body is not base64"],
    );
}

#[tokio::test]
async fn swagger_has_its_own_ways_for_lists_and_bodies() {
    let description = "\u{feff}swagger: 2.0\r
paths:\r
  /upload:\r
    parameters: [{name: ids, in: query, type: array, items: {type: integer, minimum: -9223372036854776000}}]\r
    post:\r
      operationId: upload\r
      parameters:\r
        - {name: file, in: formData, type: file, required: true}\r
        - {name: tags, in: formData, type: array, items: {type: string, enum: [no, 1]}, collectionFormat: pipes}\r
    put:\r
      operationId: put\r
      parameters: [{name: pet, in: body, schema: {$ref: '#/definitions/Pet'}}]\r
      responses: {200: {description: Done}}\r
definitions: {Pet: {properties: {name: {type: string, x-nullable: true}}}}";
    let api = Api::start(description).await;
    let edge = api.edge("").start().await;
    let arguments =
        json!({"ids": [1, 2], "file": "aGk=", "file_filename": "../a\".txt", "tags": ["no", "1"]});
    let seen = api.request(&edge, Request::call("upload", arguments)).await;
    assert_eq!(seen.line, "POST /upload?ids=1,2");
    assert_contains_all(
        seen.text(),
        &[
            "name=\"tags\"\r\n\r\nno|1\r\n",
            "filename=\"a%22.txt\"\r\nContent-Type: text/plain\r\n\r\nhi\r\n",
        ],
    );
    assert_eq!(
        api.request(&edge, Request::call("put", json!({"name": null})))
            .await
            .text(),
        r#"{"name":null}"#
    );
}

#[tokio::test]
async fn an_objects_keys_replace_no_other_value() {
    let parameters = json!([
        parameter("filter", "query"),
        parameter("limit", "query"),
        parameter("sid", "cookie")
    ]);
    let api = Api::start(openapi(
        json!({"/{+name}?action=list&id={id}": {"get": {"operationId": "get", "parameters": parameters}}}),
    ))
    .await;
    let edge = api.edge("headers.Cookie = 'sid=ours'").start().await;
    let seen = api
        .request(
            &edge,
            Request::call(
                "get",
                json!({"name": "a/b", "id": "7", "filter": {"k": 1}, "sid": "theirs"}),
            ),
        )
        .await;
    assert_eq!(
        [&*seen.line, seen.header("cookie")],
        ["GET /a/b?action=list&id=7&k=1", "sid=ours"]
    );
    for key in ["Action", "limit", "_method"] {
        let call = Request::call("get", json!({"name": "a", "filter": {key: 1}}));
        assert_contains_all(&api.refusal(&edge, call).await, &["another parameter"]);
    }
}

#[tokio::test]
async fn a_body_takes_what_its_schema_only_implies() {
    let mut description = openapi(json!({
        "/pet": {"post": {"requestBody": body("application/json", json!({"properties": {"kind": {}}, "discriminator": {}}))}},
        "/form": {"post": {"requestBody": body("application/x-www-form-urlencoded", json!({"properties": {"at": {}}}))}},
        "/file": {"post": {"requestBody": body("multipart/form-data", json!({"oneOf": [{"properties": {"file": {}}}]}))}},
    }));
    description["openapi"] = "3.1.0".into();
    let api = Api::start(description).await;
    let edge = api.edge("").start().await;
    for (tool, arguments, sent) in [
        (
            "post_pet",
            json!({"kind": "cat", "lives": 9}),
            r#"{"kind":"cat","lives":9}"#,
        ),
        ("post_form", json!({"at": {"a": 1}}), "at=%7B%22a%22%3A1%7D"),
        (
            "post_file",
            json!({"body": {"file": "aGk="}}),
            "\r\n\r\nhi\r\n",
        ),
    ] {
        assert_contains_all(
            api.request(&edge, Request::call(tool, arguments))
                .await
                .text(),
            &[sent],
        );
    }
    assert_contains_all(
        &api.refusal(
            &edge,
            Request::call("post_pet", json!({"_method": "DELETE"})),
        )
        .await,
        &["_method"],
    );
}
