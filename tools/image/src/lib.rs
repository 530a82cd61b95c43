//! Fetches, unpacks and writes container images.
