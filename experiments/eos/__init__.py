"""The equation-of-state study of Zhan and Kitchin (Ind. Eng. Chem. Res., 2022)."""
