//! One operation, and the request that its arguments make.

mod read;

use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE},
};
use mcp_edge_layers::wire::Node;
use mcp_edge_service::Error;
use percent_encoding::percent_decode_str;

pub(super) use self::read::{Described, Reader};
use super::{
    arguments::{Argument, ArgumentNames, CallArguments},
    body::Body,
    path::{Routes, Template},
    request::{Location, METHOD_OVERRIDE, Request, sensitive},
    security::{Requirement, Security},
    style::{MAX_TARGET, Presence, Style, as_segments, for_cookie, percent_encoded, unchanged},
};

pub(super) struct Operation {
    pub(super) method: Method,
    pub(super) requirement: Requirement,
    /// The headers that its replies are said to have.
    pub(super) reply_headers: Vec<HeaderName>,
    /// The keys of its `responses` that are redirects, such as `302` or `3XX`.
    declared_redirects: Vec<String>,
    template: Template,
    names: ArgumentNames,
    parameters: Vec<Parameter>,
    body: Option<Body>,
    accept: HeaderValue,
}

struct Parameter {
    name: String,
    location: Location,
    style: Style,
    argument: Argument,
    is_required: bool,
}

impl Operation {
    pub(super) fn declares_redirect(&self, status: StatusCode) -> bool {
        self.declared_redirects
            .iter()
            .any(|key| key == status.as_str() || key.eq_ignore_ascii_case("3xx"))
    }

    /// The value of `parameter`, or `None` if it is left out of the request.
    fn read_value<'a>(
        &self,
        parameter: &Parameter,
        given: &CallArguments<'a>,
    ) -> Result<Option<Node<'a>>, Error> {
        let &Parameter {
            style,
            argument,
            is_required,
            ..
        } = parameter;
        let Some(value) = given.get(argument) else {
            return Ok(None);
        };
        let presence = Presence {
            is_required,
            is_safe_method: self.method.is_safe(),
        };
        match presence
            .check(style, value)
            .map_err(|cause| given.wrong(argument, cause))?
        {
            true => given.short_value(argument),
            false => Ok(None),
        }
    }

    /// The request for these arguments, which fit the input schema, less its credentials.
    pub(super) fn request(
        &self,
        arguments: Node<'_>,
        base_query: &str,
        routes: &Routes,
        security: &Security,
    ) -> Result<Request, Error> {
        let (given, fixed) = (
            self.names.read(arguments),
            [base_query, &self.template.query],
        );
        let query = fixed
            .into_iter()
            .filter(|it| !it.is_empty())
            .collect::<Vec<_>>()
            .join("&");
        let (mut request, mut size) = (
            Request {
                path: self.path(&given, routes)?,
                query,
                ..Request::default()
            },
            0,
        );
        request.headers.insert(ACCEPT, self.accept.clone());
        for parameter in self
            .parameters
            .iter()
            .filter(|parameter| parameter.location != Location::Path)
        {
            let &Parameter {
                ref name,
                location,
                style,
                argument,
                ..
            } = parameter;
            let Some(value) = self.read_value(parameter, &given)? else {
                continue;
            };
            if location == Location::Header {
                style
                    .check_text(value, unchanged)
                    .map_err(|cause| given.wrong(argument, cause))?;
                let text = style.text(name, value, unchanged);
                if text.trim_matches([' ', '\t']) != text {
                    return Err(given.wrong(
                        argument,
                        "starts or ends with white space, which a header cannot represent",
                    ));
                }
                let text = sensitive(&text);
                let text = text.ok_or_else(|| {
                    given.wrong(argument, "goes in a header, and so must be one line")
                })?;
                request
                    .headers
                    .extend(name.parse::<HeaderName>().map(|name| (name, text)));
                continue;
            }
            // An object's keys are the caller's to choose.
            let is_from_other_server = |key: &str| {
                let key =
                    percent_decode_str(key.split('=').next().unwrap_or(key)).decode_utf8_lossy();
                let declared = self
                    .parameters
                    .iter()
                    .filter(|it| it.location == location)
                    .map(|it| &*it.name);
                let in_url = fixed
                    .iter()
                    .flat_map(|it| it.split('&'))
                    .filter_map(|it| it.split('=').next());
                key != **name
                    && (security.owns(location, &key)
                        || declared
                            .chain(in_url)
                            .chain([METHOD_OVERRIDE])
                            .any(|it| it.eq_ignore_ascii_case(&key)))
            };
            let (mut cause, is_query) = (
                "is too long for a URL or a header",
                location == Location::Query,
            );
            let escape = if is_query {
                percent_encoded
            } else {
                for_cookie
            };
            style
                .check_pairs(value, escape)
                .map_err(|cause| given.wrong(argument, cause))?;
            let written = style.pairs(name, value, escape, &mut |key, text| {
                if value.opening() == b'{' && is_from_other_server(key) {
                    cause = "has the key of a credential or of another parameter";
                    return None;
                }
                if is_query {
                    request.add_to_query(key, text)
                } else {
                    request.cookies.push((key.into(), text.into()))
                }
                size += key.len() + text.len() + 2;
                (size <= MAX_TARGET).then_some(())
            });
            written.ok_or_else(|| given.wrong(argument, cause))?;
        }
        match self
            .body
            .as_ref()
            .map(|body| body.write(&given, self.method.is_safe()))
            .transpose()?
            .flatten()
        {
            Some((body, content_type)) => {
                request.headers.extend([
                    (CONTENT_TYPE, content_type),
                    (CONTENT_LENGTH, body.len().into()),
                ]);
                request.body = body;
            }
            // Some servers answer 411 without it.
            None if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) => {
                request.headers.insert(CONTENT_LENGTH, 0.into());
            }
            None => {}
        }
        Ok(request)
    }

    fn path(&self, given: &CallArguments<'_>, routes: &Routes) -> Result<String, Error> {
        let mut path = String::new();
        for (literal, name) in &self.template.pieces {
            let parameter = self
                .parameters
                .iter()
                .find(|it| it.name == *name)
                .expect("each variable has one, and they come first");
            let escape = if self.template.spanning.contains(name) {
                as_segments
            } else {
                percent_encoded
            };
            let value = self.read_value(parameter, given)?;
            if let Some(value) = value {
                parameter
                    .style
                    .check_text(value, escape)
                    .map_err(|cause| given.wrong(parameter.argument, cause))?;
            }
            let text = value.map(|value| parameter.style.text(name, value, escape));
            let text = text.filter(|text| !text.is_empty());
            path.extend([
                literal.as_str(),
                &text.ok_or_else(|| given.wrong(parameter.argument, "is empty"))?,
            ]);
        }
        path.push_str(&self.template.end);
        if path.len() > MAX_TARGET {
            return Err(Error::failure(
                "Invalid arguments: they make the URL too long. Send less.",
            ));
        }
        let objection = (!self.template.pieces.is_empty())
            .then(|| routes.find_denial_reason(&self.method, &self.template, &path));
        match objection.flatten() {
            Some(cause) => Err(Error::failure(format!(
                "Invalid arguments: those of the path {cause}. Correct them and call again."
            ))),
            None => Ok(path),
        }
    }
}
