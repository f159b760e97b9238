//! A value that its style cannot represent is rejected before any request.

use mcp_edge_e2e::assert_contains_all;

use super::*;

/// An operation, a value for its argument `p`, and a part of the request or of the error.
struct Case {
    method: &'static str,
    operation: Value,
    value: Value,
    expected: Result<&'static str, &'static str>,
}

async fn check_cases(cases: Vec<Case>, mut description: Value) {
    for (
        index,
        Case {
            method, operation, ..
        },
    ) in cases.iter().enumerate()
    {
        let variable = if operation["parameters"][0]["in"] == "path" {
            "/{p}"
        } else {
            ""
        };
        let path_item = &mut description["paths"][format!("/{index}{variable}")];
        path_item[method] = operation.clone();
        path_item[method]["operationId"] = format!("t{index}").into();
    }
    let api = Api::start(description).await;
    let edge = api.edge("").start().await;
    for (
        index,
        Case {
            value, expected, ..
        },
    ) in cases.into_iter().enumerate()
    {
        let call = Request::call(&format!("t{index}"), json!({"p": value}));
        match expected {
            Err(cause) => assert_contains_all(
                &api.refusal(&edge, call).await,
                &["Invalid arguments", cause],
            ),
            Ok(part) => {
                let seen = api.request(&edge, call).await;
                let target = seen.line.replace(&format!("/{index}"), "/");
                assert_contains_all(
                    &format!("{target}|{}|{}", seen.header("p"), seen.text()),
                    &[part],
                );
            }
        }
    }
}

#[tokio::test]
async fn rejects_unrepresentable_parameters() {
    let query =
        |style: &str, explode: bool| json!({"in": "query", "style": style, "explode": explode});
    let required = |location: &str| json!({"in": location, "required": true});
    let cases = [
        ("delete", required("query"), json!([]), Err("is required")),
        (
            "get",
            required("query"),
            json!({"a": null}),
            Err("is required"),
        ),
        ("get", required("query"), json!(null), Err("is required")),
        ("get", required("header"), json!([]), Err("is required")),
        ("get", required("cookie"), json!({}), Err("is required")),
        (
            "get",
            json!({"in": "path", "style": "matrix"}),
            json!([]),
            Err("is required"),
        ),
        ("delete", json!({"in": "query"}), json!([]), Err("is empty")),
        ("get", json!({"in": "query"}), json!([]), Ok("GET /||")),
        (
            "delete",
            json!({"in": "query"}),
            json!(null),
            Ok("DELETE /||"),
        ),
        (
            "delete",
            json!({"in": "query", "content": {"application/json": {"schema": {}}}}),
            json!([]),
            Ok("?p=%5B%5D|"),
        ),
        (
            "get",
            query("spaceDelimited", false),
            json!(["New York", "Paris"]),
            Err("delimiter"),
        ),
        (
            "get",
            query("spaceDelimited", false),
            json!(["Rome", "a,b"]),
            Ok("?p=Rome%20a%2Cb|"),
        ),
        (
            "get",
            query("spaceDelimited", true),
            json!(["New York"]),
            Ok("?p=New%20York|"),
        ),
        (
            "get",
            query("pipeDelimited", false),
            json!({"a|b": 1}),
            Err("delimiter"),
        ),
        (
            "get",
            query("form", false),
            json!(["a,b", "c"]),
            Ok("?p=a%2Cb,c|"),
        ),
        (
            "get",
            query("form", false),
            json!([[1], [2]]),
            Err("nested"),
        ),
        (
            "get",
            query("form", true),
            json!([1, null]),
            Err("null item"),
        ),
        (
            "get",
            query("form", true),
            json!({"a": {"b": 1}}),
            Err("nested"),
        ),
        (
            "get",
            query("form", true),
            json!({"a": [], "b": 1}),
            Err("empty array"),
        ),
        (
            "get",
            query("deepObject", true),
            json!({"a][b": 1}),
            Err("bracket"),
        ),
        (
            "get",
            query("deepObject", true),
            json!({"a": {"b": []}, "c": 1}),
            Err("empty array"),
        ),
        (
            "get",
            json!({"in": "header"}),
            json!(["a,b"]),
            Err("delimiter"),
        ),
        ("get", json!({"in": "header"}), json!("a,b"), Ok("|a,b|")),
        (
            "get",
            json!({"in": "header"}),
            json!(" a"),
            Err("white space"),
        ),
        (
            "get",
            json!({"in": "header", "explode": true}),
            json!({"a=b": 1}),
            Err("contains ="),
        ),
        (
            "get",
            json!({"in": "cookie"}),
            json!({"a=b": 1}),
            Err("contains ="),
        ),
        (
            "get",
            json!({"in": "path", "style": "label", "explode": true}),
            json!([1.5, 2]),
            Err("delimiter"),
        ),
    ];
    let cases = cases.map(|(method, mut parameter, value, expected)| {
        parameter["name"] = "p".into();
        parameter["schema"] = json!({});
        Case {
            method,
            operation: json!({"parameters": [parameter]}),
            value,
            expected,
        }
    });
    check_cases(cases.into(), openapi(json!({}))).await;
}

#[tokio::test]
async fn rejects_unrepresentable_form_fields() {
    let form = "application/x-www-form-urlencoded";
    let multipart = "multipart/form-data";
    let cases = [
        (form, json!({}), json!([]), Err("is required")),
        (form, json!({}), json!([1, null]), Err("null item")),
        (form, json!({}), json!({}), Ok("|p=%7B%7D")),
        (
            form,
            json!({}),
            json!([{"a": 1}]),
            Ok("|p=%7B%22a%22%3A1%7D"),
        ),
        (
            form,
            json!({"style": "deepObject"}),
            json!({}),
            Err("is required"),
        ),
        (
            form,
            json!({"style": "spaceDelimited"}),
            json!(["New York"]),
            Err("delimiter"),
        ),
        (multipart, json!({}), json!([]), Err("is required")),
        (
            multipart,
            json!({"explode": false}),
            json!(["a,b"]),
            Err("delimiter"),
        ),
        (
            multipart,
            json!({"contentType": "application/json"}),
            json!([]),
            Ok("\r\n\r\n[]\r\n"),
        ),
    ];
    let cases = cases.map(|(media_type, encoding, value, expected)| {
        let property = json!({"type": ["array", "object"]});
        let mut request_body = body(
            media_type,
            json!({"required": ["p"], "properties": {"p": property}}),
        );
        request_body["content"][media_type]["encoding"] = json!({"p": encoding});
        Case {
            method: "post",
            operation: json!({"requestBody": request_body}),
            value,
            expected,
        }
    });
    check_cases(cases.into(), openapi(json!({}))).await;
}

#[tokio::test]
async fn rejects_delimiters_in_swagger_collections() {
    let cases = [
        ("query", "ssv", "a b"),
        ("query", "tsv", "a\tb"),
        ("formData", "pipes", "a|b"),
        ("header", "csv", "a,b"),
    ];
    let cases = cases.map(|(location, format, item)| {
        let parameter =
            json!({"name": "p", "in": location, "type": "array", "collectionFormat": format});
        Case {
            method: "post",
            operation: json!({"parameters": [parameter]}),
            value: json!([item]),
            expected: Err("delimiter"),
        }
    });
    check_cases(cases.into(), json!({"swagger": "2.0"})).await;
}
