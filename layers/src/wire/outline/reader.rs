//! Validates JSON text and records the position of each value, in one pass.
//!
//! sonic-rs parses each string, number and literal. Containers are walked here, since its own skip reports neither
//! their depth nor their children.

use sonic_rs::{
    Read,
    error::ErrorCode,
    parser::{ParseStatus, Parser},
};

use super::{MAX_DEPTH, Token, repeats::Repeats};

pub(crate) enum ReadError {
    Syntax(sonic_rs::Error),
    TooDeep,
}

/// Tokenises `text`, which must be exactly one JSON value.
///
/// `token_limit` takes a container's depth and key, and returns the most tokens the list may hold with that container's
/// children. Past the limit the children are dropped and the container is marked as folded. With a limit of 0 the
/// container is skipped in one step, and its depth is not checked.
pub(crate) fn read(
    text: &str,
    token_limit: impl Fn(usize, Token) -> usize,
) -> Result<Vec<Token>, ReadError> {
    // Text that is too long for a token's offsets is rejected as invalid JSON.
    let text = if text.len() <= Token::MAX_OFFSET {
        text
    } else {
        ""
    };
    let tokens = Vec::with_capacity(32);
    let mut reader = Reader {
        text,
        parser: Parser::new(Read::from(text)),
        tokens,
        depth: 0,
        token_limit,
    };
    reader.value(Token::default(), usize::MAX)?;
    reader.expect(None)?;
    Ok(reader.tokens)
}

struct Reader<'a, F> {
    text: &'a str,
    parser: Parser<Read<'a>>,
    tokens: Vec<Token>,
    depth: usize,
    token_limit: F,
}

impl<F: Fn(usize, Token) -> usize> Reader<'_, F> {
    #[inline(always)]
    fn value(&mut self, key: Token, limit: usize) -> Result<(), ReadError> {
        match self.parser.skip_space_peek() {
            Some(opening @ (b'{' | b'[')) => self.container(opening, key, limit),
            _ => self.scalar(limit).map(drop),
        }
    }

    fn container(&mut self, opening: u8, key: Token, outer_limit: usize) -> Result<(), ReadError> {
        if self.depth == MAX_DEPTH {
            return Err(ReadError::TooDeep);
        }
        let limit = (self.token_limit)(self.depth, key).min(outer_limit);
        let (at, start) = (self.tokens.len(), self.parser.offset());
        if limit == 0 && outer_limit > 0 {
            self.parser.skip_one(true).map_err(ReadError::Syntax)?;
            self.keep(
                Token::folded(start..self.parser.offset(), opening),
                outer_limit,
            );
            return Ok(());
        }
        self.keep(Token::default(), outer_limit);

        let mut repeats = Repeats::default();
        let count = if opening == b'[' {
            self.list(b']', |reader| reader.value(Token::default(), limit))?
        } else {
            self.list(b'}', |reader| {
                let key = reader.key(limit)?;
                repeats.note(reader.text, key);
                reader.value(key, limit)
            })?
        };

        let span = start..self.parser.offset();
        if self.tokens.len() < limit {
            let count = count - repeats.mark(self.text, &mut self.tokens[at + 1..]);
            self.tokens[at] = Token::container(span, opening, self.tokens.len() - at, count);
        } else if at < outer_limit && limit < outer_limit {
            self.tokens.truncate(at);
            self.tokens.push(Token::folded(span, opening));
        }
        Ok(())
    }

    /// Reads from an opening bracket to its `closing` one, and counts the items between them.
    #[inline(always)]
    fn list(
        &mut self,
        closing: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), ReadError>,
    ) -> Result<usize, ReadError> {
        self.parser.skip_space();
        if self.parser.skip_space_peek() == Some(closing) {
            return self.expect(Some(closing)).map(|()| 0);
        }
        self.depth += 1;
        let mut count = 0;
        loop {
            item(self)?;
            count += 1;
            match self.parser.skip_space() {
                Some(b',') => {}
                Some(byte) if byte == closing => break,
                _ => return Err(self.unexpected()),
            }
        }
        self.depth -= 1;
        Ok(count)
    }

    #[inline(always)]
    fn key(&mut self, limit: usize) -> Result<Token, ReadError> {
        let key = self.scalar(limit)?;
        if key.opening == b'"' {
            self.expect(Some(b':')).map(|()| key)
        } else {
            Err(self.unexpected())
        }
    }

    #[inline(always)]
    fn scalar(&mut self, limit: usize) -> Result<Token, ReadError> {
        let (json, status) = self.parser.skip_one(true).map_err(ReadError::Syntax)?;
        let end = self.parser.offset();
        let token = Token::scalar(
            end - json.len()..end,
            json[0],
            status == ParseStatus::HasEscaped,
        );
        self.keep(token, limit);
        Ok(token)
    }

    #[inline(always)]
    fn keep(&mut self, token: Token, limit: usize) {
        if self.tokens.len() < limit {
            self.tokens.push(token);
        }
    }

    /// Consumes white space and then `byte`. `None` expects the end of the text.
    #[inline(always)]
    fn expect(&mut self, byte: Option<u8>) -> Result<(), ReadError> {
        if self.parser.skip_space() == byte {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    #[cold]
    fn unexpected(&self) -> ReadError {
        ReadError::Syntax(self.parser.error(ErrorCode::InvalidJsonValue))
    }
}
