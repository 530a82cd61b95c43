//! The host, as the LibOS sees it.
