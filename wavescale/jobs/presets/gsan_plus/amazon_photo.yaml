recipe: {effort: high}
