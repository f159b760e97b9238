//! A token's claims, and the checks that need no signature.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use jsonwebtoken::{Header, get_current_timestamp};
use serde_json::{Map, Value};

use super::Settings;
use crate::{
    authenticate::Verification,
    guard::scopes_in,
    identity::{Principal, claim_in},
};

/// The claims in which issuers name a token's type: Keycloak, Cognito, several others, and ForgeRock.
const TYPE_CLAIMS: [&str; 4] = ["typ", "token_use", "token_type", "tokenName"];
const ACCESS_TYPES: [&str; 5] = ["bearer", "access", "access_token", "accesstoken", "at"];
/// These claims have other uses too, so only a value in `OTHER_TYPES` rejects a token.
const LOOSE_TYPE_CLAIMS: [&str; 3] = ["purpose", "type", "tokenType"];
const OTHER_TYPES: [&str; 6] = [
    "id",
    "id_token",
    "idtoken",
    "refresh",
    "refresh_token",
    "refreshtoken",
];
/// These mark an ID token, unless the token's type says that it is an access token.
const ID_TOKEN_CLAIMS: [&str; 3] = ["at_hash", "c_hash", "s_hash"];

/// Where RFC 9068, Keycloak and Auth0, Okta, and Entra ID name the client.
const CLIENT_CLAIMS: [&str; 4] = ["client_id", "azp", "cid", "appid"];
/// Keycloak can leave `sub` out of a user's token. Taking that for a machine's would make one principal of all users.
const USER_CLAIMS: [&str; 10] = [
    "auth_time",
    "email",
    "name",
    "oid",
    "preferred_username",
    "session_state",
    "sid",
    "uid",
    "upn",
    "username",
];

/// The principal of a token whose signature holds, and the last second in which it is valid.
pub(super) fn principal_of(
    claims: Map<String, Value>,
    settings: &Settings,
) -> Option<(Principal, u64)> {
    let text = |claim| claims.get(claim)?.as_str().filter(|text| !text.is_empty());
    // An issuer URL has no fragment, so the id is unambiguous.
    let id = match claims.get("sub") {
        Some(_) => format!("jwt:{}#{}", settings.issuer, text("sub")?),
        None if USER_CLAIMS.iter().any(|claim| claims.contains_key(*claim)) => return None,
        None => format!(
            "client:{}#{}",
            settings.issuer,
            CLIENT_CLAIMS.into_iter().find_map(text)?
        ),
    };
    let valid_until =
        (claims.get("exp")?.as_f64()? as u64).saturating_add(settings.leeway.as_secs());
    let mut principal = Principal::new(id).with_scope_rules(Arc::clone(&settings.scope_rules));
    // The token is accepted to the end of its last second.
    if let Some(expiry) =
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(valid_until.saturating_add(1)))
    {
        principal = principal.with_expiry(expiry);
    }
    let granted = || {
        settings
            .scope_claims
            .iter()
            .filter_map(|name| claim_in(&claims, name))
            .flat_map(scopes_in)
    };
    let prefix = &settings.scope_rules.prefix;
    let prefixed = granted()
        .filter(|_| !prefix.is_empty())
        .map(|scope| format!("{prefix}{scope}"));
    Some((
        principal
            .with_scopes(granted())
            .with_scopes(prefixed)
            .with_claims(claims),
        valid_until,
    ))
}

/// Refuses a token that is invalid whatever its signature. This needs none of the issuer's keys.
pub(super) fn precheck(
    header: &Header,
    claims: &Map<String, Value>,
    settings: &Settings,
) -> Option<Verification> {
    // Cognito's access tokens name only their client.
    let audience = claims
        .get("aud")
        .or(claims.get("client_id"))
        .unwrap_or(&Value::Null);
    let audiences = audience
        .as_array()
        .map_or(std::slice::from_ref(audience), Vec::as_slice);
    let oldest_valid = get_current_timestamp().saturating_sub(settings.leeway.as_secs());
    Some(
        if claims
            .get("iss")
            .is_none_or(|issuer| *issuer != settings.issuer)
        {
            Verification::Declined("the token is from another issuer".into())
        } else if !audiences
            .iter()
            .any(|audience| settings.audiences.iter().any(|ours| audience == ours))
        {
            Verification::Declined("the token's audience is not this server".into())
        } else if !settings.algorithms.contains(&header.alg) {
            Verification::Declined("the token is not signed with an accepted algorithm".into())
        } else if claims
            .get("exp")
            .and_then(Value::as_f64)
            .is_some_and(|exp| (exp as u64) < oldest_valid)
        {
            Verification::Expired("the token has expired".into())
        } else {
            Verification::Rejected(wrong_type(header, claims)?.into())
        },
    )
}

/// Why the token is not a plain bearer access token, or `None` if it is one.
fn wrong_type(header: &Header, claims: &Map<String, Value>) -> Option<&'static str> {
    let has = |claim: &str| claims.get(claim).is_some_and(|value| !value.is_null());
    let media_type = header.typ.as_deref().unwrap_or("jwt").to_ascii_lowercase();
    let media_type = media_type
        .strip_prefix("application/")
        .unwrap_or(&media_type);
    let is_access = |name: &str| {
        ACCESS_TYPES
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known))
    };
    let is_generic = |name: &str| {
        ["jwt", "jws", "jose"]
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known))
    };

    let named = TYPE_CLAIMS
        .into_iter()
        .filter(|claim| has(claim))
        .map(|claim| claims[claim].as_str().unwrap_or_default());
    let types: Vec<_> = named
        .chain([media_type.trim_end_matches("+jwt")])
        .filter(|name| !is_generic(name))
        .collect();
    let mut loose = LOOSE_TYPE_CLAIMS
        .into_iter()
        .filter_map(|claim| claims.get(claim)?.as_str());
    let is_other = loose.any(|name| {
        OTHER_TYPES
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known))
    });
    let is_like_id_token =
        ID_TOKEN_CLAIMS.into_iter().any(has) || (has("nonce") && !has("scope") && !has("scp"));
    if is_other
        || has("events")
        || (types.is_empty() && is_like_id_token)
        || !types.into_iter().all(is_access)
    {
        Some("the token is an ID token, or of another type than an access token")
    } else if has("cnf") {
        Some("the token is bound to a key or a certificate, which this server cannot check")
    } else if header.crit.is_some() {
        Some("the token has critical header parameters, which this server does not know")
    } else {
        None
    }
}
