{
  description = "A small, fast compiler and runtime for the Triton GPU kernel language";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    let
      forEachSystem = nixpkgs.lib.genAttrs [
        "x86_64-linux"
        "aarch64-linux"
      ];
    in
    {
      packages = forEachSystem (system: {
        default = nixpkgs.legacyPackages.${system}.python3Packages.callPackage ./nix/package.nix { };
      });

      overlays.default = final: previous: {
        pythonPackagesExtensions = previous.pythonPackagesExtensions ++ [
          (packages: _: { despina = packages.callPackage ./nix/package.nix { }; })
        ];
      };
    };
}
