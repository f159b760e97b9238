//! Matching URIs against a server's resource templates.

use super::{
    method::Kind,
    names::{NameSet, NameVariants, Names},
};

/// A set of RFC 6570 URI templates.
#[derive(Debug)]
pub struct UriTemplates(NameSet);

impl UriTemplates {
    /// Each template is compiled when a URI first contains its literal text.
    pub fn new(templates: impl IntoIterator<Item: Into<String>>) -> Self {
        let mut set = NameSet::default();
        set.extend(Names::resources(templates));
        Self(set)
    }

    /// Whether `uri` fits a template whose simple variables each stand for one path segment.
    pub fn matches_strictly(&self, uri: &str) -> bool {
        self.0
            .matches_strictly(&NameVariants::of(Kind::Resource, uri))
    }

    /// Whether `uri` fits a template whose variables stand for any text.
    pub fn matches_leniently(&self, uri: &str) -> bool {
        self.0
            .any_match(&NameVariants::of(Kind::Resource, uri))
            .is_some()
    }
}
