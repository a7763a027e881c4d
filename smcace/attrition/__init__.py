"""The attrition report: every outcome of a study under the analyses that a referee asks for."""
