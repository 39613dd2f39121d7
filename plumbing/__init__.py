"""What any long job needs: errors, whole files, shared work and progress. Nothing here knows of video."""
