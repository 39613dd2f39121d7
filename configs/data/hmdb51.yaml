name: hmdb51
