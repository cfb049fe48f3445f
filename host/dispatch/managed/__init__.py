"""Every rule by which a managed link's answer stands."""
