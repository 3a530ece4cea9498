"""`synclm constituents`: a projection in which constituents are clusters."""
