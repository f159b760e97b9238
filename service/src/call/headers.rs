//! A copy of a call with other headers.

use std::sync::Arc;

use http::HeaderMap;
use mcp_edge_layers::wire::RawObject;

use super::{Call, Error};

impl Call {
    /// [`with_params`](Self::with_params), for a change to arguments that `Mcp-Param-*` headers mirror.
    #[doc(hidden)]
    pub fn with_params_and_headers(
        &self,
        params: &RawObject<'_>,
        headers: HeaderMap,
    ) -> Result<Self, Error> {
        let mut call = self.with_params(params)?;
        Arc::get_mut(&mut call.0)
            .expect("a new call has no clones")
            .headers = headers;
        Ok(call)
    }
}
