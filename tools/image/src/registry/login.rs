//! Answers a registry's `WWW-Authenticate`: with a name and a password, or with a token for them.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::Deserialize;

use super::credentials::Credentials;
use super::http::{Client, Request, Response};
use crate::error::fail;

const LONGEST_ANSWER: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    token: String,
    access_token: String,
}

/// The scheme and the parameters of a challenge, with their names in lower case. See RFC 9110, 11.2.
fn parse(challenge: &str) -> (String, BTreeMap<String, String>) {
    let (scheme, mut rest) = challenge.trim().split_once(' ').unwrap_or((challenge, ""));
    let mut parameters = BTreeMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (mut letters, mut value, mut is_quoted) = (after.chars(), String::new(), false);
        while let Some(letter) = letters.next() {
            match letter {
                '"' => is_quoted = !is_quoted,
                '\\' if is_quoted => value.extend(letters.next()),
                ',' if !is_quoted => break,
                ' ' if !is_quoted => {}
                _ => value.push(letter),
            }
        }
        parameters.entry(name.trim().to_lowercase()).or_insert(value);
        rest = letters.as_str();
    }
    (scheme.to_lowercase(), parameters)
}

fn encode(pairs: &[(&str, &str)]) -> String {
    let escape = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    let pair = |(name, value): &(&str, &str)| {
        format!("{name}={}", String::from_iter(value.bytes().map(escape)))
    };
    Vec::from_iter(pairs.iter().map(pair)).join("&")
}

/// The `Authorization` header to try next, after `refusal`. `None` if there is none to be had.
pub fn answer(
    client: &Client,
    refusal: &Response,
    repository: &str,
    credentials: Option<&Credentials>,
) -> io::Result<Option<String>> {
    let basic = match credentials {
        Some(Credentials::Token(token)) => return Ok(Some(format!("Bearer {token}"))),
        Some(Credentials::Basic(header)) => Some(header.as_str()),
        _ => None,
    };
    let challenges = refusal.headers().get_all("www-authenticate").iter();
    let mut challenges = challenges.filter_map(|it| it.to_str().ok()).map(parse);
    let Some((_, parameters)) = challenges.find(|(scheme, _)| scheme == "bearer") else {
        return Ok(basic.map(str::to_owned));
    };
    let Some(realm) = parameters.get("realm") else { fail!("the registry names no token server") };
    let scope = format!("repository:{repository}:pull");
    let mut pairs = vec![("scope", &*scope)];
    pairs.extend(parameters.get("service").map(|service| ("service", &**service)));
    let response = if let Some(Credentials::Identity(token)) = credentials {
        pairs.extend([
            ("grant_type", "refresh_token"),
            ("refresh_token", token),
            ("client_id", "sedge"),
        ]);
        client.send(&Request { url: realm, form: Some(&encode(&pairs)), ..Request::default() })?
    } else {
        let url =
            format!("{realm}{}{}", if realm.contains('?') { '&' } else { '?' }, encode(&pairs));
        client.send(&Request { url: &url, login: basic, ..Request::default() })?
    };
    match response.status().as_u16() {
        200 => {}
        400 | 401 | 403 => return Ok(None),
        _ => fail!("the registry's token server answers {}", response.status()),
    }
    let body = io::BufReader::new(response.into_body().into_reader().take(LONGEST_ANSWER));
    let Answer { token, access_token } = serde_json::from_reader(body).unwrap_or_default();
    match [token, access_token].into_iter().find(|token| !token.is_empty()) {
        Some(token) => Ok(Some(format!("Bearer {token}"))),
        None => fail!("the registry's token server gives no token"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_can_be_quoted_or_not() {
        let (scheme, found) = parse(r#"Bearer Realm="https://a/?b=c", scope="d,\"e",service=f"#);
        let found = Vec::from_iter(found.iter().map(|(name, value)| (&**name, &**value)));
        assert_eq!(scheme, "bearer");
        assert_eq!(found, [("realm", "https://a/?b=c"), ("scope", "d,\"e"), ("service", "f")]);
        assert_eq!(encode(&found[1..]), "scope=d%2C%22e&service=f");
    }
}
