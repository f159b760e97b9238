//! Reading the id of a response, also of one that cannot be parsed.

/// The id of ours that this JSON text repeats. Some servers make a string or a float of it.
pub(super) fn parse_request_id(json: &str) -> Option<u64> {
    json.trim_matches('"').trim_end_matches(".0").parse().ok()
}

/// The id of a response that is too long or malformed. SDKs write it before the result or as the last member.
pub(super) fn id_of_cut_response(start: &[u8], end: &[u8]) -> Option<u64> {
    let (start, end) = (String::from_utf8_lossy(start), String::from_utf8_lossy(end));
    let before = &start[..start
        .find("\"result\"")
        .or_else(|| start.find("\"error\""))?];
    let after = end
        .trim_end()
        .strip_suffix('}')
        .and_then(|members| members.rsplit('}').next())
        .unwrap_or_default();
    let id_in = |members: &str| {
        parse_request_id(
            members
                .split_once("\"id\"")?
                .1
                .trim_start_matches([':', ' '])
                .split(',')
                .next()?
                .trim(),
        )
    };
    [before, after].into_iter().find_map(id_in)
}
